"""How much detail the coefficient curves have, and how much the units can show."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import fft

from curvemix.linalg.bases import Bins, SplineBasis
from curvemix.linalg.time_sums import TimeSums

SMALLEST = 30
# The lowest frequencies of the octaves that are examined. Two splines resolve one.
_OCTAVES = np.array([20, 30, 45, 68, 100, 150, 200])
# Detail counts when it reaches this many standard errors of the pointwise estimate ...
_MATERIAL = 0.3
# ... and stands this many standard deviations above the noise at its own frequencies.
_LOCALISED = 5.0
# Detail in the response's spread counts from this share of the curves' SD.
_SPREAD_SHARE = 0.1
# A span between knots holds this many units, or half of all, so that no curve is fitted alone.
UNITS_PER_SPAN = 8


def count_bins(sums: TimeSums, most: int, least: float) -> Bins:
    """Up to `most` stretches with about equal numbers of points, and at least `least` each."""
    size = max(sums.counts.sum() / most, least)
    middles = np.cumsum(sums.counts) - sums.counts / 2
    # The remainder joins the last bin.
    bins = np.minimum(middles // size, max(sums.counts.sum() // size - 1, 0))
    return Bins(sums.times[np.flatnonzero(np.diff(bins, prepend=-1))])


def needed_sizes(sums: TimeSums, n_curves: int, discrete: bool) -> tuple[int, np.ndarray]:
    """A number of splines that leaves no clear detail of the pointwise estimates unresolved; and,
    for each column, the number that its transients alone call for."""
    estimate, se, _ = _pointwise_estimates(sums, n_curves)
    return _sizes(estimate, se, discrete)


def _sizes(estimate: np.ndarray, se: np.ndarray, discrete: bool) -> tuple[int, np.ndarray]:
    """Split the (p, bin) estimates into octaves of frequency, and find the finest that is needed.

    It holds a transient, or more power than white noise with all of the variance could put there.
    """
    size, p = SMALLEST, len(estimate)
    cells = np.arange(float(estimate.shape[1]))
    cuts = _OCTAVES[len(cells) - 4 > _OCTAVES, None, None]
    if not len(cuts):
        return size, np.full(p, size)
    # A cosine series mistakes a slope at either end for detail; a coarse spline takes it out.
    trend = SplineBasis(0, cells[-1], 16).evaluate(cells)
    coarse = trend @ np.linalg.solve(trend.T @ trend, trend.T @ estimate.T)
    power = fft.dct(estimate - coarse.T, norm="ortho")
    octave = (cells >= cuts) & (cells < 2 * cuts)
    plain = np.abs(fft.idct(power * octave, norm="ortho"))
    detail = plain / se
    peak, width = detail.max(axis=-1), octave.sum(axis=-1)
    # The noise at these frequencies may be the same at all times, or follow the total variance.
    outlying = [a > _LOCALISED * 1.4826 * np.median(a, -1, keepdims=True) for a in (plain, detail)]
    # Discrete outcomes move in steps, and among few curves one step passes for a small transient.
    transient = (outlying[0] & outlying[1]).any(axis=-1) & (peak > 2 * discrete)
    sustained = (detail**2).mean(axis=-1) > width / len(cells) * (1.5 + 4 * np.sqrt(2 / width))
    sizes = 2 * cuts[:, 0] * (peak > _MATERIAL)
    needed = np.max(sizes * (transient | sustained), initial=size)
    return int(needed), np.max(sizes * transient, axis=0, initial=SMALLEST)


def size_for_any_formula(sums: TimeSums, unity: np.ndarray, n_curves: int, discrete: bool) -> int:
    """The size that the response's mean and spread call for. The columns `unity` make a 1."""
    alone = replace(sums, xx=(sums.xx @ unity @ unity)[:, None, None], xy=sums.xy @ unity[:, None])
    mean, se, spread = _pointwise_estimates(alone, n_curves)
    size = _sizes(mean, se, discrete)[0]
    # An effect that averages out over the curves still raises their spread. The spread is not
    # itself estimated, so its detail is weighed against the curves' SD, however many they are.
    scale = se * np.sqrt(n_curves) * _SPREAD_SHARE / _MATERIAL
    return size if discrete else max(size, int(_sizes(spread, scale, False)[1][0]))


def _pointwise_estimates(sums: TimeSums, n_curves: int) -> tuple[np.ndarray, ...]:
    """(p, bin) least squares and its standard errors, in bins that hold enough points; and the
    (1, bin) SD of its residuals."""
    p = sums.xy.shape[1]
    bins = count_bins(sums, 2048, max(p + 2, min(n_curves / 2, 30)))
    starts = np.searchsorted(sums.times, bins.starts)
    counts, xy, yy = (np.add.reduceat(a, starts) for a in (sums.counts, sums.xy, sums.yy))
    if sums.balanced:
        inverse = np.linalg.inv(sums.xx[0]) * (sums.counts[0] / counts)[:, None, None]
    else:
        inverse = np.linalg.inv(np.add.reduceat(sums.xx, starts) + 1e-4 * np.eye(p))
    estimate = np.einsum("jab,jb->ja", inverse, xy)
    rss = np.maximum(yy - np.einsum("ja,ja->j", estimate, xy), 0)
    window = np.ones(len(starts) // 16 + 1)
    df = np.maximum(counts - p, 0.5)
    variance = np.convolve(rss, window, "same") / np.convolve(df, window, "same")
    variance += 1e-3 * variance.mean() + 1e-8 * yy.sum() / counts.sum() + 1e-300
    return estimate.T, np.sqrt(variance * np.einsum("jaa->aj", inverse)), np.sqrt(rss / df)[None]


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


def default_breaks(
    times: np.ndarray,
    counts: np.ndarray,
    size: int,
    unit_sizes: np.ndarray,
    presence: Callable[[Bins], np.ndarray],
) -> np.ndarray | None:
    """Breaks at quantiles of the observed times, merged until each span holds enough units.

    None if even spans would do as well. `counts` are the curves at each of the distinct `times`,
    `unit_sizes` those of each unit, and `presence` gives the (bin, unit) mask of those seen.
    """
    least = min(UNITS_PER_SPAN, len(unit_sizes) / 2)
    # This many curves at one time cannot all belong to fewer units.
    ample = counts > np.sort(unit_sizes)[::-1][: int(np.ceil(least)) - 1].sum()

    def merged(starts: np.ndarray) -> np.ndarray:
        if np.logical_or.reduceat(ample, np.searchsorted(times, starts)).all():
            return starts
        kept, seen = [0], np.zeros(len(unit_sizes), bool)
        for position, present in enumerate(presence(Bins(starts))):
            seen = seen | present
            if np.count_nonzero(seen) >= least:
                kept.append(position + 1)
                seen = np.zeros_like(seen)
        return starts[kept[: max(len(kept) - 1, 1)]]

    spans = min(size - 3, len(times) - 1)
    shares = np.cumsum(counts) - counts / 2
    steps = np.arange(spans + 1) / spans
    quantiles = np.interp(shares[0] + steps * (shares[-1] - shares[0]), shares, times)
    if spans == len(times) - 1:
        quantiles = times
    even = times[0] + steps * (times[-1] - times[0])
    alike = (np.diff(quantiles) > np.diff(even) / 2).all()
    places = np.searchsorted(
        times, (even if alike else subdivided(quantiles))[:-1] - 1e-9 * np.ptp(times) / size
    )
    starts = merged(times[np.unique(places)])
    if alike and len(starts) == len(np.unique(places)):
        return None
    return np.append(starts[starts < times[-1]], times[-1])


def window_nodes(times: np.ndarray, breaks: np.ndarray, most: int) -> np.ndarray:
    """Observed times near `most` of the breaks, and within any span far longer than the others."""
    spans = min(len(breaks) - 1, most)
    breaks = np.interp(np.linspace(0, len(breaks) - 1, spans + 1), np.arange(len(breaks)), breaks)
    return times[np.unique(np.searchsorted((times[1:] + times[:-1]) / 2, subdivided(breaks)))]


def subdivided(breaks: np.ndarray, longest: float | None = None) -> np.ndarray:
    """Cut long spans, whose far ends would have great leverage: by default, over twice the mean."""
    spans = np.diff(breaks)
    parts = np.append(0, np.cumsum(np.ceil(spans / (longest or 2 * spans.mean()))))
    return np.interp(np.arange(parts[-1] + 1), parts, breaks)
