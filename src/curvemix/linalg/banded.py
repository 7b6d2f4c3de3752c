"""Many symmetric banded matrices at once, as (row, offset, matrix) lower bands."""

from __future__ import annotations

import numpy as np


def bands_of(matrix: np.ndarray, width: int) -> np.ndarray:
    """(row, offset, 1): entry [k, d] is matrix[k + d, k]."""
    diagonals = [np.pad(np.diagonal(matrix, -d), (0, d)) for d in range(width)]
    return np.column_stack(diagonals)[..., None]


def multiply(bands: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Each matrix times its own column of the (row, matrix) vectors."""
    product = bands[:, 0] * vectors
    for k in range(len(bands) - 1):
        below = slice(k + 1, k + bands.shape[1])
        own = bands[k, 1 : len(bands) - k]
        product[below] += own * vectors[k]
        product[k] += np.einsum("dn,dn->n", own, vectors[below])
    return product


def factorise(bands: np.ndarray) -> np.ndarray:
    """In place, L D L' with D at offset 0 and the unit triangle L below it."""
    size, width = bands.shape[:2]
    for k in range(size):
        column = bands[k, 1:] / bands[k, 0]
        for d in range(1, min(width, size - k)):
            bands[k + d, : width - d] -= column[d - 1 :] * bands[k, d]
        bands[k, 1:] = column
    return bands


def solve(factors: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Undo `multiply`, given the `factorise`d bands."""
    size, width = factors.shape[:2]
    solved = vectors.copy()
    for k in range(size - 1):
        solved[k + 1 : k + width] -= factors[k, 1 : size - k] * solved[k]
    solved /= factors[:, 0]
    for k in reversed(range(size - 1)):
        solved[k] -= np.einsum("dn,dn->n", factors[k, 1 : size - k], solved[k + 1 : k + width])
    return solved
