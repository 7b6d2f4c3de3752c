"""Linear algebra on stacks of matrices, large or tiny."""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

# Below this size, looping over entries and vectorising over the stack beats a LAPACK call each.
_TINY = 3


def stack_innermost(matrices: np.ndarray) -> np.ndarray:
    """The same (..., stack, m, n) values, with the stack adjacent in memory for `product`."""
    if _groups_innermost(matrices):
        return np.asfortranarray(matrices)
    return _stack_first(np.ascontiguousarray(_stack_last(matrices)))


def _groups_innermost(matrices: np.ndarray) -> bool:
    """Whether (group, stack, m, n) tiny matrices have too short a stack for numpy's inner loops."""
    return (
        matrices.ndim == 4
        and len(matrices) > 8 * matrices.shape[1] > 8
        and matrices.shape[2] <= _TINY
    )


def _stack_last(matrices: np.ndarray) -> np.ndarray:
    return matrices.swapaxes(-3, -2).swapaxes(-2, -1)


def _stack_first(matrices: np.ndarray) -> np.ndarray:
    return matrices.swapaxes(-1, -2).swapaxes(-2, -3)


def _for_blas(matrices: np.ndarray) -> np.ndarray:
    adjacent = (
        matrices.itemsize in matrices.strides[-2:] and matrices.strides[-3] > matrices.itemsize
    )
    return matrices if adjacent or matrices.shape[-3] == 1 else np.ascontiguousarray(matrices)


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`left @ right`; tiny matrices are multiplied entry by entry, along their stack."""
    if left.shape[-3] == 1 or left.shape[-2] * left.shape[-1] * right.shape[-1] > 200:
        if left.ndim < 4 or len(left) == 1 or (right.ndim == 4 and len(right) > 1):
            return _for_blas(left) @ _for_blas(right)
        # One shared matrix for all groups makes one large product.
        rows = left.swapaxes(0, 1).reshape(left.shape[1], -1, left.shape[3])
        whole = _for_blas(rows) @ _for_blas(right.reshape(right.shape[-3:]))
        return whole.reshape(len(whole), len(left), left.shape[2], -1).swapaxes(0, 1)
    if _groups_innermost(left) or _groups_innermost(right):
        return np.einsum("...ij,...jk->...ik", left, right, order="F")
    left, right = _stack_last(left), _stack_last(right)
    if left.shape[-2] == 1:
        return _stack_first(np.multiply(left, right, order="C"))
    return _stack_first(np.einsum("...ijs,...jks->...iks", left, right, order="C"))


def add_diagonal(matrices: np.ndarray, diagonal: np.ndarray | float) -> np.ndarray:
    """A copy of a stack with a diagonal added."""
    total = matrices.copy(order="K")
    np.einsum("...ii->...i", total)[...] += diagonal
    return total


def invert(matrices: np.ndarray) -> tuple[np.ndarray, float]:
    """Inverses of a positive definite stack, and the sum of its log-determinants."""
    size = matrices.shape[-1]
    if size <= _TINY and matrices.size > 40 * size**3:
        return _invert_tiny(matrices)
    roots = np.linalg.cholesky(matrices)
    log_determinant = 2 * float(np.log(np.einsum("...ii->...i", roots)).sum())
    if size < 10:
        return np.linalg.inv(matrices), log_determinant
    # numpy has no batched triangular inverse, and its general one does three times the work.
    roots = np.ascontiguousarray(roots)
    for root in roots.reshape(-1, size, size):
        lapack.dtrtri(root.T, lower=False, overwrite_c=True)
    return roots.mT @ roots, log_determinant


def _invert_tiny(matrices: np.ndarray) -> tuple[np.ndarray, float]:
    """The sweep operator, applied to each pivot in turn."""
    swept, log_determinant = matrices, 0.0
    for k in range(matrices.shape[-1]):
        pivot = swept[..., k, k]
        if not pivot.min() > 0:
            raise np.linalg.LinAlgError("Matrix is not positive definite")
        log_determinant += float(np.log(pivot).sum())
        column = swept[..., k] / pivot[..., None]
        swept = swept - column[..., :, None] * swept[..., k, None, :]
        swept[..., k] = swept[..., k, :] = column
        swept[..., k, k] = -1 / pivot
    return -swept, log_determinant


def median(values: np.ndarray) -> np.ndarray:
    """Along the last axis. On a few hundred values, `np.median` takes several times as long."""
    ordered, count = np.sort(values), values.shape[-1]
    return np.asarray(ordered[..., count // 2] + ordered[..., (count - 1) // 2]) / 2


def matrix_roots(matrices: np.ndarray) -> np.ndarray:
    """R with R'R equal to each positive semidefinite matrix; its largest rows come last."""
    values, vectors = np.linalg.eigh(matrices)
    return np.sqrt(np.maximum(values, 0))[..., None] * vectors.mT


def summing_matrix(groups: np.ndarray, n_groups: int, weights: np.ndarray) -> sparse.csc_array:
    """Sparse (group * column, row) matrix that sums rows by group, once per column of weights."""
    width = weights.shape[1]
    return placed(weights, groups[:, None] * width + np.arange(width), n_groups * width)


def placed(weights: np.ndarray, index: np.ndarray, size: int) -> sparse.csc_array:
    """Sparse (size, row) matrix with each row's weights at its `index`."""
    starts = np.arange(0, weights.size + 1, weights.shape[1])
    return sparse.csc_array((weights.ravel(), index.ravel(), starts), (size, len(weights)))
