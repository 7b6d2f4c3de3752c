"""Stretches of time at which the data say nothing about a coefficient, or settle it exactly."""

from __future__ import annotations

import numpy as np

from curvemix.linalg.time_sums import TimeSums
from curvemix.regression.kernels import seen_inverse

_N_STRETCHES = 10


def common_values(sums: TimeSums, unity: np.ndarray, n_curves: int) -> np.ndarray:
    """(J,) the value that all curves share at each time, as at a baseline; NaN if they differ.

    `unity` is the combination of the design columns that gives 1.
    """
    mean = sums.xy @ unity / sums.counts
    same = sums.yy - sums.counts * mean**2 <= 1e-12 * sums.yy
    return np.where(same & (sums.counts > max(n_curves / 2, len(unity) + 1)), mean, np.nan)


def never_seen(sums: TimeSums, contrasts: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Mask of the contrasts involved, if there is one that no time's own curves can estimate.

    Only columns in the mask `free` vary over time. Scattered times cannot be judged.
    """
    full = sums.counts > len(free)
    if not free.any() or sums.counts[full].sum() < 0.95 * sums.counts.sum():
        return np.zeros(len(contrasts), dtype=bool)
    xx = sums.xx[full]
    floor = 1e-10 * np.einsum("jaa->", xx) / len(xx)
    if np.linalg.eigvalsh(xx[len(xx) // 3])[0] > floor:
        return np.zeros(len(contrasts), dtype=bool)
    contrasts = contrasts / np.linalg.norm(contrasts, axis=1, keepdims=True)
    inverse, unseen = seen_inverse(xx[:, free][:, :, free], floor)
    lost = ((contrasts[:, free] @ unseen) ** 2).sum(axis=-1) > 1e-8
    involved = (lost.mean(axis=0) > 0.5) & lost.all(axis=0).any()
    if not free.all():
        # A constant coefficient needs variation that the curves beside it cannot absorb.
        cross = xx[:, free][:, :, ~free]
        left = (xx[:, ~free][:, :, ~free] - cross.mT @ inverse @ cross).mean(axis=0)
        null = seen_inverse(left, floor)[1]
        moved = contrasts[:, ~free] @ null - contrasts[:, free] @ inverse @ cross @ null
        involved |= (moved**2).sum(axis=-1).mean(axis=0) > 1e-8
    return involved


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
