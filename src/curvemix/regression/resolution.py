"""How many basis functions the coefficient curves need."""

from __future__ import annotations

import numpy as np
from scipy import fft

from curvemix.linalg.bases import SplineBasis
from curvemix.linalg.time_sums import TimeSums

_SMALLEST = 30
_COARSE = 16
_CUTS = np.array([20, 30, 45, 68, 100, 150, 200])
_MOST_CELLS = 2048
# Detail counts when it reaches this many standard errors of the pointwise estimate ...
_MATERIAL = 0.3
# ... and stands this many standard deviations above the noise at its own frequencies.
_LOCALISED = 5.0
# Discrete outcomes move in steps, and among few curves one step passes for a smaller transient.
_BEYOND_A_STEP = 2.0


def needed_size(sums: TimeSums, n_curves: int, discrete: bool = False) -> tuple[int, np.ndarray]:
    """Choose a basis size that leaves no clear detail of the pointwise estimates unresolved.

    The estimates are split into octaves of frequency. An octave is needed when it holds a
    transient, or more power than white noise with all of the variance could put there.
    Also returns, for each column, the size that its transients alone call for.
    """
    times, estimate, se = _pointwise_estimates(sums, n_curves)
    span = sums.times[-1] - sums.times[0]
    finest = int(min(span / np.diff(sums.times).min() + 1.5, _MOST_CELLS))
    size = min(_SMALLEST, finest + 2)
    if len(times) < 4:
        return size, np.full(sums.xy.shape[1], size)
    n_cells = int(min((times[-1] - times[0]) / np.diff(times).min() + 1.5, 4 * len(times), finest))
    cells = np.linspace(times[0], times[-1], n_cells)
    estimate, se = (np.array([np.interp(cells, times, c) for c in a.T]) for a in (estimate, se))
    cuts = _CUTS[n_cells - 4 > _CUTS, None, None]
    if not len(cuts):
        return size, np.full(sums.xy.shape[1], size)
    # A cosine series mistakes a slope at either end for detail; a coarse spline takes it out.
    trend = SplineBasis(cells[0], cells[-1], _COARSE).evaluate(cells)
    coarse = trend @ np.linalg.solve(trend.T @ trend, trend.T @ estimate.T)
    power = fft.dct(estimate - coarse.T, norm="ortho")
    frequency = np.arange(n_cells)
    octave = (frequency >= cuts) & (frequency < 2 * cuts)
    plain = np.abs(fft.idct(power * octave, norm="ortho"))
    detail = plain / se
    peak, width = detail.max(axis=-1), octave.sum(axis=-1)
    # The noise at these frequencies may be the same at all times, or follow the total variance.
    outlying = [a > _LOCALISED * 1.4826 * np.median(a, -1, keepdims=True) for a in (plain, detail)]
    transient = (outlying[0] & outlying[1]).any(axis=-1)
    if discrete:
        transient &= peak > _BEYOND_A_STEP
    white = width / min(n_cells, len(times))
    sustained = (detail**2).mean(axis=-1) > white * (1.5 + 4 * np.sqrt(2 / width))
    sizes = 2 * cuts[:, 0] * (peak > _MATERIAL)
    needed = min(np.max(sizes * (transient | sustained), initial=size), finest + 2)
    return int(needed), np.max(sizes * transient, axis=0, initial=_SMALLEST)


def _pointwise_estimates(
    sums: TimeSums, n_curves: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Least squares, with standard errors, in bins of time that hold enough points."""
    p = sums.xy.shape[1]
    enough = max(p + 2, min(n_curves / 2, 30), sums.counts.sum() / _MOST_CELLS)
    bins = (np.cumsum(sums.counts) - sums.counts) // enough
    starts = np.flatnonzero(np.diff(bins, prepend=-1))
    counts, times, xy, yy = (
        np.add.reduceat(a, starts)
        for a in (sums.counts, sums.counts * sums.times, sums.xy, sums.yy)
    )
    if sums.balanced:
        inverse = np.linalg.inv(sums.xx[0]) * (sums.counts[0] / counts)[:, None, None]
    else:
        inverse = np.linalg.inv(np.add.reduceat(sums.xx, starts) + 1e-4 * np.eye(p))
    estimate = np.einsum("jab,jb->ja", inverse, xy)
    rss = np.maximum(yy - np.einsum("ja,ja->j", estimate, xy), 0)
    window = np.ones(len(starts) // 16 + 1)
    df = np.convolve(np.maximum(counts - p, 0.5), window, "same")
    variance = np.convolve(rss, window, "same") / df
    variance += 1e-3 * variance.mean() + 1e-8 * yy.sum() / counts.sum() + 1e-300
    return times / counts, estimate, np.sqrt(variance[:, None] * np.einsum("jaa->ja", inverse))
