"""A second pass over the curves: what is left of each after its fitted curve."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from curvemix.linalg.bases import Basis
from curvemix.linalg.blocks import Block
from curvemix.linalg.chunks import each, map_chunks
from curvemix.linalg.regressors import Projector, Regressors, plain_points, zero_filled


def residual_blocks(
    blocks: Iterable[Block], x: np.ndarray, basis: Basis, coefficients: np.ndarray
) -> Iterator[Block]:
    """Subtract each curve's row of `x` times the (p, K) coefficient curves."""
    residuals = Regressors.plain(x).residuals(plain_points(blocks), basis, coefficients)
    return each(lambda points: points.block, residuals)


@dataclass(frozen=True)
class Projections:
    """Per-curve sums over the observed points, for values r."""

    products: np.ndarray
    """(curve, K) B'r"""
    squares: np.ndarray
    """(curve,) r'r"""


def project_blocks(blocks: Iterable[Block], n_curves: int, basis: Basis) -> Projections:
    """Multiply every curve by the basis."""

    def project(chunk: Iterable[Block]) -> Iterator[tuple[slice | np.ndarray, Projections]]:
        projector = Projector(basis)
        for rows, times, (values,) in chunk:
            values = zero_filled(values)
            yield rows, Projections(projector(times, values), np.vecdot(values, values))

    products, squares = np.empty((n_curves, basis.size)), np.empty(n_curves)
    for rows, own in map_chunks(project, blocks):
        products[rows], squares[rows] = own.products, own.squares
    return Projections(products, squares)


def observed_blocks(blocks: Iterable[Block]) -> Iterator[Block]:
    """Replace each value by 1 where it is observed, and 0 elsewhere."""
    for rows, times, (values,) in blocks:
        yield Block(rows, times, ((~np.isnan(values)).astype(float),))


def curve_grams(blocks: Iterable[Block], n_curves: int, basis: Basis) -> np.ndarray:
    """(curve, K, K) matrices B'B over each curve's observed points."""
    grams = np.empty((n_curves, basis.size, basis.size))
    for rows, times, (observed,) in observed_blocks(blocks):
        grams[rows] = weighted_grams(basis, times, observed)
    return grams


def weighted_grams(basis: Basis, times: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`basis.grams`, taken once for all the curves whose weights are 1 throughout."""
    plain = (weights == 1).all(axis=1)
    if times.ndim == 2 or not plain.any():
        return basis.grams(times, weights)
    grams = np.empty((len(weights), basis.size, basis.size))
    grams[plain] = basis.grams(times, np.ones((1, len(times))))
    grams[~plain] = basis.grams(times, weights[~plain])
    return grams
