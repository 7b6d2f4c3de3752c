"""Stretches of time at which the data say nothing about a coefficient, or settle it exactly."""

from __future__ import annotations

import numpy as np

from curvemix.numerics.time_sums import TimeSums

_N_STRETCHES = 10


def common_values(sums: TimeSums, unity: np.ndarray, n_curves: int) -> np.ndarray:
    """(J,) the value that all curves share at each time, as at a baseline; NaN if they differ.

    `unity` is the combination of the design columns that gives 1.
    """
    mean = sums.xy @ unity / sums.counts
    same = sums.yy - sums.counts * mean**2 <= 1e-12 * sums.yy
    return np.where(same & (sums.counts > max(n_curves / 2, len(unity) + 1)), mean, np.nan)


def blind_spots(sums: TimeSums, contrasts: np.ndarray, free: np.ndarray) -> np.ndarray:
    """(contrast, J) mask of the tenths of the domain whose own points cannot estimate a contrast.

    Only the design columns in the mask `free` vary over time. Tenths with hardly any points are
    not judged: nothing is known there, and no coefficient is to blame.
    """
    blind = np.zeros((len(contrasts), len(sums.times)), dtype=bool)
    if sums.balanced or not free.any():
        return blind
    place = (sums.times - sums.times[0]) / np.ptp(sums.times)
    tenth = np.minimum(place * _N_STRETCHES + 1e-9, _N_STRETCHES - 1).astype(np.intp)
    _, starts, stretch = np.unique(tenth, return_index=True, return_inverse=True)
    values, vectors = np.linalg.eigh(np.add.reduceat(sums.xx, starts)[:, free][:, :, free])
    unseen = vectors * (values < 1e-10 * values[:, -1:])[:, None, :]
    weights = contrasts[:, free]
    lost = ((weights @ unseen) ** 2).sum(axis=-1) > 1e-8 * (weights**2).sum(axis=-1)
    lost &= (np.add.reduceat(sums.counts, starts) > 2 * free.sum())[:, None]
    return lost[stretch].T
