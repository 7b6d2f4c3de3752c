"""Whether the mean has detail that only a finer basis can follow."""

from __future__ import annotations

import numpy as np
from scipy.linalg import null_space

from curvemix.factor.gibbs.sums import Sums

# What a basis misses must be this many times its sampling variance, and this share of the rest.
_CLEAR, _MATERIAL = 4, 1e-3


def misses_detail(sums: Sums, coarse: np.ndarray) -> bool:
    """`sums` are on the finer basis, and `coarse` holds the other's functions in it, as columns.

    The mean is fitted on the coarse basis. Curves' residuals are then added up in the directions
    that it lacks, where they would cancel if they were only noise and the curves' own variation.
    """
    x, size = np.linalg.qr(sums.x.T)[0], coarse.shape[1]
    for grams, products, squares in zip(
        sums.grams[0], sums.products[0], sums.squares[0], strict=True
    ):
        values, vectors = np.linalg.eigh(grams.sum(axis=-1))
        seen = values > 1e-9 * values[-1]
        roots, vectors = np.sqrt(values[seen]), vectors[:, seen]
        lacking = vectors / roots @ null_space(coarse.T @ vectors * roots, 1e-9)
        crossed = grams.T @ coarse
        normal = np.einsum("na,nb,nmk->ambk", x, x, coarse.T @ crossed, optimize=True)
        linear = (x.T @ products.T @ coarse).ravel()
        normal = normal.reshape(len(linear), -1)
        mean = np.linalg.solve(normal + 1e-10 * normal.max() * np.eye(len(linear)), linear)
        residuals = products.T - (crossed @ (x @ mean.reshape(-1, size))[..., None])[..., 0]
        missed = residuals @ lacking
        total, chance = ((x.T @ missed) ** 2).sum(axis=1), x.T**2 @ (missed**2).sum(axis=1)
        left = max(squares.sum() - mean @ linear, 1e-6 * squares.sum())
        if ((total > _CLEAR * chance) & (len(x) * total > _MATERIAL * left)).any():
            return True
    return False
