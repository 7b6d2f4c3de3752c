"""How much detail the coefficient curves have."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np
from scipy import fft, ndimage

from curvemix.linalg.bases import Bins, SplineBasis
from curvemix.linalg.batched import median
from curvemix.linalg.knots import UNITS_PER_SPAN
from curvemix.linalg.time_sums import TimeSums

# Splines to begin with. The penalty makes more than are needed harmless.
SMALLEST = 30
# The lowest frequencies of the octaves that are examined. Two splines resolve one.
_OCTAVES = np.array([20, 30, 45, 68, 100, 150, 200])
# Detail counts when it reaches this many standard errors of the pointwise estimate ...
_MATERIAL = 0.3
# ... and stands this many standard deviations above the noise at its own frequencies.
_LOCALISED = 5.0
# Detail in the response's spread counts from this share of the curves' SD.
_SPREAD_SHARE = 0.1

Parts = Callable[[], Iterable[TimeSums]]
"""The sums of some groups of units, which add up to those of all."""


def count_bins(sums: TimeSums, most: int, least: float) -> Bins:
    """Up to `most` stretches with about equal numbers of points, and at least `least` each."""
    size = max(sums.counts.sum() / most, least)
    middles = np.cumsum(sums.counts) - sums.counts / 2
    # The remainder joins the last bin.
    bins = np.minimum(middles // size, max(sums.counts.sum() // size - 1, 0))
    return Bins(sums.times[np.flatnonzero(np.diff(bins, prepend=-1))])


def needed_sizes(
    sums: TimeSums, n_curves: int, discrete: bool, parts: Parts = tuple
) -> tuple[int, np.ndarray]:
    """A number of splines that leaves no clear detail of the pointwise estimates unresolved; and,
    for each column, the number that its transients alone call for."""
    estimate, se, _ = _pointwise_estimates(sums, n_curves)
    found = _sizes(estimate, se, discrete)
    if found[0] > SMALLEST and _take_turns(sums, n_curves):
        return _sizes(_pointwise_estimates(sums, n_curves, parts())[0], se, discrete)
    return found


def _take_turns(sums: TimeSums, n_curves: int) -> bool:
    """Whether most times lack most curves. An unusual curve then makes a spike wherever it is seen,
    so detail counts only if it remains without each part of the units."""
    return bool(np.median(sums.counts) < n_curves / 2)


def _sizes(estimate: np.ndarray, se: np.ndarray, discrete: bool) -> tuple[int, np.ndarray]:
    """Split (sample, p, bin) estimates into octaves of frequency, and find the finest needed.

    It holds a transient, or more power than white noise with all of the variance could put there.
    The first sample is the whole, and its detail counts where every sample keeps half of it.
    """
    size, p = SMALLEST, len(se)
    cells = np.arange(float(se.shape[1]))
    cuts = _OCTAVES[len(cells) - 4 > _OCTAVES, None, None]
    if not len(cuts):
        return size, np.full(p, size)
    # A cosine series mistakes a slope at either end for detail; a coarse spline takes it out.
    trend = SplineBasis(0, cells[-1], 16).evaluate(cells)
    coarse = estimate @ trend @ np.linalg.solve(trend.T @ trend, trend.T)
    power = fft.dct(estimate - coarse, norm="ortho")
    octave = (cells >= cuts) & (cells < 2 * cuts)
    each = np.abs(fft.idct(power[:, None] * octave, norm="ortho"))
    plain = each[0] * (each.min(axis=0) > each[0] / 2)
    detail = plain / se
    peak, width = detail.max(axis=-1), octave.sum(axis=-1)
    # The noise at these frequencies may be the same at all times, or follow the total variance.
    noise = [1.4826 * median(a)[..., None] for a in (each[0], each[0] / se)]
    outlying = (plain > _LOCALISED * noise[0]) & (detail > _LOCALISED * noise[1])
    # Discrete outcomes move in steps, and among few curves one step passes for a small transient.
    transient = outlying.any(axis=-1) & (peak > 2 * discrete)
    sustained = (detail**2).mean(axis=-1) > width / len(cells) * (1.5 + 4 * np.sqrt(2 / width))
    sizes = 2 * cuts[:, 0] * (peak > _MATERIAL)
    needed = np.max(sizes * (transient | sustained), initial=size)
    return int(needed), np.max(sizes * transient, axis=0, initial=SMALLEST)


def size_for_any_formula(
    sums: TimeSums, unity: np.ndarray, n_curves: int, discrete: bool, parts: Parts = tuple
) -> int:
    """The size that the response's mean and spread call for. The columns `unity` make a 1."""

    def size(without: Iterable[TimeSums]) -> int:
        alone = (part.transformed(unity[:, None]) for part in without)
        mean, se, spread = _pointwise_estimates(sums.transformed(unity[:, None]), n_curves, alone)
        size = _sizes(mean, se, discrete)[0]
        # An effect that averages out over the curves still raises their spread. The spread is not
        # itself estimated, so its detail is weighed against the curves' SD, however many they are.
        scale = se * np.sqrt(n_curves) * _SPREAD_SHARE / _MATERIAL
        return size if discrete else max(size, int(_sizes(spread, scale, False)[1][0]))

    found = size(())
    return size(parts()) if found > SMALLEST and _take_turns(sums, n_curves) else found


def _pointwise_estimates(
    sums: TimeSums, n_curves: int, parts: Iterable[TimeSums] = ()
) -> tuple[np.ndarray, ...]:
    """(sample, p, bin) least squares, in bins that hold enough points; the first sample's standard
    errors; and the (sample, 1, bin) SD of the residuals. Each later sample lacks one of `parts`."""
    p = sums.xy.shape[1]
    least = max(p + 2, min(n_curves / 2, 30))
    starts = count_bins(sums, 2048, least).starts
    # A time that all curves share can leave the bin before it nearly empty.
    held = np.add.reduceat(sums.counts, np.searchsorted(sums.times, starts))
    bins = Bins(np.union1d(starts[:1], starts[held >= least / 2]))
    whole, width = _in_bins(sums, bins), bins.size // 16 + 1
    estimate, factors, rss, df = _regress(whole, width)
    window = np.ones(width)
    variance = np.convolve(rss, window, "same") / np.convolve(df, window, "same")
    variance += 1e-3 * variance.mean() + 1e-8 * sums.yy.sum() / sums.counts.sum() + 1e-300
    estimates, spreads = [estimate], [rss / df]
    for part in parts:
        rest = map(np.subtract, whole, _in_bins(part, bins, pooled=False))
        estimate, _, rss, df = _regress(rest, width)
        estimates.append(estimate)
        spreads.append(rss / df)
    return np.array(estimates), np.sqrt(variance * factors), np.sqrt(spreads)[:, None]


def _in_bins(sums: TimeSums, bins: Bins, pooled: bool = True) -> list[np.ndarray]:
    """The counts, xx, xy and yy of each bin. If balanced and `pooled`, xx is that of one point."""
    used, starts = np.unique(bins.index(sums.times), return_index=True)

    def total(values: np.ndarray) -> np.ndarray:
        found = np.zeros((bins.size, *values.shape[1:]))
        found[used] = np.add.reduceat(values, starts)
        return found

    xx = sums.xx[0] / sums.counts[0] if sums.balanced and pooled else total(sums.xx)
    return [total(sums.counts), xx, total(sums.xy), total(sums.yy)]


def _regress(totals: Iterable[np.ndarray], width: int) -> tuple[np.ndarray, ...]:
    """In each bin: (p, bin) estimates and their variances over the noise's; the RSS, and its df."""
    counts, xx, xy, yy = totals
    p, sides = xy.shape[1], xy
    if xx.ndim == 2:
        inverse = np.linalg.inv(xx) / counts[:, None, None]
    else:
        # What a bin cannot see, such as an absent level, follows the `width` bins around it.
        ridge = 1e-4 * np.eye(p)
        around = [width * ndimage.uniform_filter1d(a, width, axis=0) for a in (xx, xy[..., None])]
        sides = xy + np.linalg.solve(around[0] + ridge, around[1])[..., 0] @ ridge
        inverse = np.linalg.inv(xx + ridge)
    estimate = np.einsum("jab,jb->ja", inverse, sides)
    rss = np.maximum(yy - np.vecdot(estimate, xy), 0)
    return estimate.T, np.einsum("jaa->aj", inverse), rss, np.maximum(counts - p, 0.5)


def size_without_aliasing(
    sums: TimeSums, by_time: np.ndarray, counts: np.ndarray, weights: np.ndarray
) -> float:
    """Where curves at different rates keep to times of their own, a size that the sparse resolve.

    A finer basis would take the differences between those curves for changes over time. `by_time`
    sums the (curve,) `weights` over the points at each time.
    """
    starts = np.searchsorted(sums.times, count_bins(sums, 2048, UNITS_PER_SPAN).starts)
    points, total = (np.add.reduceat(a, starts) for a in (sums.counts, by_time))
    mixing = np.diff(total / points) ** 2 / (1 / points[1:] + 1 / points[:-1])
    # If rates are mixed at random, this is the weights' variance.
    if mixing.mean() < 3 * np.average((weights - 1) ** 2, weights=counts):
        return np.inf
    return max(2 / 3 * float(np.quantile(counts, 0.25)), 10)
