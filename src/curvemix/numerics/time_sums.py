"""One pass over the curves: the regression's cross-products at each distinct time."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from curvemix.numerics.bases import Basis
from curvemix.numerics.batched import matrix_roots
from curvemix.numerics.blocks import Block


@dataclass(frozen=True)
class TimeSums:
    """Sums over the curves observed at each time, for design rows x and responses y."""

    times: np.ndarray
    """(J,) distinct times at which something was observed."""
    counts: np.ndarray
    xx: np.ndarray
    """(J, p, p)"""
    xy: np.ndarray
    """(J, p)"""
    yy: np.ndarray
    """(J,)"""
    balanced: bool
    """Whether `xx` is the same at every time."""


def outer_rows(x: np.ndarray) -> np.ndarray:
    """(n, p * p) products of each row with itself."""
    return (x[:, :, None] * x[:, None, :]).reshape(len(x), -1)


def sum_by_time(blocks: Iterable[Block], x: np.ndarray, shift: float) -> TimeSums:
    """Sum over curves, for the response minus `shift` and one row of `x` per curve."""
    n, p = x.shape
    shared = np.zeros((p, p))
    n_complete = 0
    zero: np.ndarray = np.zeros(())
    counts = xx = xy = yy = zero
    scattered = []
    for rows, times, (values,) in blocks:
        y = values - shift
        if times.ndim == 2:
            curve, point = np.nonzero(~np.isnan(y))
            scattered.append((np.arange(n)[rows][curve], times[curve, point], y[curve, point]))
            continue
        part = complete = x[rows]
        squares = np.einsum("nt,nt->t", y, y)
        if np.isnan(squares).any():
            missing = np.isnan(y)
            gappy = missing.any(axis=1)
            seen = (~missing[gappy]).astype(float)
            counts, xx = counts + seen.sum(axis=0), xx + seen.T @ outer_rows(part[gappy])
            complete = part[~gappy]
            y[missing] = 0
            squares = np.einsum("nt,nt->t", y, y)
        shared += complete.T @ complete
        n_complete += len(complete)
        xy, yy = xy + y.T @ part, yy + squares
    if scattered:
        curve, t, y = map(np.concatenate, zip(*scattered, strict=True))
        times, index, counts = np.unique(t, return_inverse=True, return_counts=True)
        incidence = sparse.coo_array((np.ones(len(y)), (index, curve)), (len(times), n))
        xx = incidence @ outer_rows(x)
        incidence.data = y
        xy, yy = incidence @ x, np.bincount(index, y * y)
    counts = np.broadcast_to(counts + n_complete, times.shape)
    used = counts > 0
    balanced = bool((counts[used] == n).all())
    if balanced:
        xx = np.broadcast_to(x.T @ x, (used.sum(), p, p))
    else:
        xx = xx[used].reshape(-1, p, p) + shared
    return TimeSums(times[used], counts[used], xx, xy[used], yy[used], balanced)


def right_hand_side(sums: TimeSums, basis: Basis) -> np.ndarray:
    """(p, K) matrix X'y for the design x (x) B(t)."""
    times = sums.times
    if len(times) * basis.size > 2**20:
        times = np.broadcast_to(times, sums.xy.T.shape)
    return basis.project(times, sums.xy.T)


def normal_matrix(sums: TimeSums, basis: Basis) -> np.ndarray:
    """(p K, p K) matrix X'X for the design x (x) B(t), term by term."""
    p, size = sums.xy.shape[1], basis.size
    first, second = np.triu_indices(p)
    grams = basis.grams(sums.times, sums.xx[:, first, second].T)
    normal = np.empty((p, size, p, size))
    normal[first, :, second, :] = normal[second, :, first, :] = grams
    return normal.reshape(p * size, p * size)


def missing_rows(sums: TimeSums, x: np.ndarray, basis: Basis, most: int) -> np.ndarray | None:
    """(row, p, K) design rows whose cross-products are what the gaps take from X'X.

    None if that needs over `most` rows, or if the gaps take most of some time's information.
    """
    p = x.shape[1]
    ranks = np.minimum(len(x) - sums.counts, p)
    if ranks.sum() > most:
        return None
    gappy = np.flatnonzero(ranks)
    if np.linalg.eigvalsh(sums.xx[gappy] - 0.1 * x.T @ x).min() <= 0:
        return None
    roots = matrix_roots(x.T @ x - sums.xx[gappy])
    time, place = np.nonzero(np.arange(p) >= p - ranks[gappy, None])
    return roots[time, place, :, None] * basis.evaluate(sums.times[gappy])[time, None, :]
