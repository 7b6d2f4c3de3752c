"""A curve's peak and onset, with intervals.

The fitted curve says which peak is meant. It is measured in the light fit, which smoothing has not
flattened. The limits of a time invert a t test (Fieller 1954).
"""

from __future__ import annotations

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
from scipy import fft

from curvemix.inference.infer import Functional, Sampling, Spread
from curvemix.inference.knot_error import knot_variances
from curvemix.inference.max_t import t_quantile

Direction = Literal["either", "max", "min"]
# A ratio is near normal once its denominator is 4 standard errors from zero (Marsaglia 2006).
_CLEAR_CURVATURE = 4
# In half widths of the peak. The widest takes under 1% from a Gaussian peak's height.
_BANDWIDTHS = np.append(0, 0.35 * 0.85 ** np.arange(15, -1, -1))
_NO_DATA = "Too few units inform the curve in this window."
_NO_EFFECT = "The curve does not differ significantly from zero, so there is no peak to time."
_FLAT = "The curve may be flat, so there is no peak to time."
_EDGE = "The curve may be at its peak at the {} of the window, or beyond it."
_RIVALS = "Another peak, at {:.4g}, may be as large."
_NO_RISE = "The curve may be past half its peak from the start of the window."
_NO_HALF = "The peak is not clearly {} zero, so it has no half."


class Landmark(NamedTuple):
    """One landmark. A `note` says why its limits are wide or infinite."""

    estimate: float
    lower: float
    upper: float
    note: str = ""
    gradient: np.ndarray | None = None
    """(K,) up to a positive factor, how it moves with the curve; None if not smoothly."""
    df: float = np.inf


def peak_landmarks(
    sampling: Sampling, curve: Functional, direction: Direction, level: float, has_effect: bool
) -> dict[str, Landmark]:
    """The peak's time and height, and the onset, of a curve along an even grid of times."""
    profile = _Profile(sampling, curve, direction, level)
    if not profile.estimable.any():
        found = [_unknown(_NO_DATA)] * 3
    elif not has_effect:
        height = profile.height_by_band(_NO_EFFECT, direction == "either")
        found = [_unknown(_NO_EFFECT), height, _unknown(_NO_EFFECT)]
    else:
        top = profile.top()
        height = profile.height(top)
        found = [profile.time(top), height, profile.onset(top, height)]
    return dict(zip(("peak_time", "peak_height", "onset"), map(_holding, found), strict=True))


class _Top(NamedTuple):
    """Where the light fit may be highest. Places count along the grid."""

    rows: np.ndarray
    """(time, K) of the smoothed light fit."""
    rising: np.ndarray
    """The t statistics of its slope, over their critical values."""
    place: int
    first: int
    last: int
    """Of the peaks and ends that may be the highest."""
    opposed: np.ndarray
    """The peaks of the other sign that may be as large."""
    note: str


class _Profile:
    """One curve, turned so that its peak is a maximum."""

    def __init__(
        self, sampling: Sampling, curve: Functional, direction: Direction, level: float
    ) -> None:
        self.curve, self.t, self.alpha = curve, curve.t, 1 - level
        self.spread = Spread(sampling, curve)
        self.slopes = Spread(sampling, replace(curve, derivative=1))
        self.values = self.spread.infer(level)
        self.estimable, self.either = self.values.estimable, direction == "either"
        size = np.where(self.estimable, self.values.estimate, 0)
        self.sign = -1 if direction == "min" or (self.either and -size.min() > size.max()) else 1
        self.rows = self.sign * curve.rows
        self.smooth = curve.contrast @ sampling.estimate
        self.light = curve.contrast @ sampling.light
        self.ripple, self.slope_ripple = knot_variances(sampling, self.light, self.t)
        self.fitted = self._informed(self.rows @ self.smooth)
        self.place = int(self.fitted.argmax())

    def top(self) -> _Top:
        t, (rows, kept) = self.t, self._smoothed()
        place = _climb(self._informed(rows @ self.light), self.place)
        slopes = np.gradient(rows, t[1] - t[0], axis=0)
        rising = self._ratios(slopes, kept**2 * self.slope_ripple)
        start, end = np.flatnonzero(self.estimable)[[0, -1]]
        # To verify a winner, plain tests against the others suffice (Hung and Fithian 2019).
        others = np.union1d(np.setdiff1d(_maxima(self.fitted), self.place), [start, end])
        rivals = others[self._ratios(rows[place] - rows)[others] <= 1]
        opposed = np.zeros(0, int)
        if self.either:
            troughs = _maxima(self._informed(-self.fitted))
            close = self._ratios(rows[place] + rows) <= 1
            opposed = troughs[close[troughs] & (self.fitted[troughs] < 0)]
        own = _last_above(t, rising, place), _first_above(t, -rising, place)
        apart = [k for k in rivals if not own[0] <= t[k] <= own[1]] + list(opposed)
        at_start, at_end = start in rivals or own[0] == -np.inf, end in rivals or own[1] == np.inf
        if at_start or at_end:
            note = _FLAT if at_start and at_end else _EDGE.format("start" if at_start else "end")
        else:
            note = _RIVALS.format(t[max(apart, key=lambda k: abs(self.fitted[k]))]) if apart else ""
        places = [place, *rivals]
        return _Top(rows, rising, place, min(places), max(places), opposed, note)

    def time(self, top: _Top) -> Landmark:
        """From the last clear rise before any peak that may be highest, to the first clear fall."""
        t, rising = self.t, top.rising
        lower, upper = _last_above(t, rising, top.first), _first_above(t, -rising, top.last)
        start, end = np.flatnonzero(self.estimable)[[0, -1]]
        lower = -np.inf if top.first == start else lower
        upper = np.inf if top.last == end else upper
        if top.opposed.size:
            lower = min(lower, _last_above(t, -rising, top.opposed[0]))
            upper = max(upper, _first_above(t, rising, top.opposed[-1]))
        slope = np.gradient(top.rows, axis=0)[top.place]
        found = (self.fitted, self.place) if top.note else (top.rows @ self.light, top.place)
        estimate = _vertex(t, *found)
        return self._landmark(estimate, lower, upper, top.note, slope, top.place)

    def height(self, top: _Top) -> Landmark:
        if top.note:
            return self.height_by_band(top.note, bool(top.opposed.size))
        row = self.sign * top.rows[top.place]
        variance, df, _ = self.spread.errors(row[None], self.t[top.place, None])
        variance += self.ripple[top.place]
        centre, half = row @ self.light, (np.sqrt(variance) * t_quantile(df, self.alpha))[0]
        return self._landmark(centre, centre - half, centre + half, "", row, top.place)

    def height_by_band(self, note: str, either_sign: bool) -> Landmark:
        """Limits that hold wherever the peak is. Only the one towards zero needs the band."""
        values, used = self.values, self.estimable
        low, high = np.sort(self.sign * np.array([values.lower, values.upper])[:, used], axis=0)
        lower = low.min()
        if not either_sign:
            along = np.unique(self.spread.sampling.path.clip(*self.t[[0, -1]]))
            path = replace(self.curve, rows=self.spread.sampling.rows(along, 0), t=along)
            levels = self.spread.band_levels(path, self.t, self.alpha)
            band = self.spread.band(values, levels)
            lower = (self.sign * np.array(band)).min(axis=0)[used].max()
        lower, upper = sorted([self.sign * lower, self.sign * high.max()])
        return Landmark(values.estimate[self.place], lower, upper, note)

    def onset(self, top: _Top, height: Landmark) -> Landmark:
        """The last time before the peak at which the curve is at half of it."""
        t, rows = self.t, top.rows[top.place] / 2 - self.rows
        if top.rows[top.place] @ self.light <= 0 or (
            not self.either and height.lower <= 0 <= height.upper
        ):
            return _unknown(_NO_HALF.format("above" if self.sign > 0 else "below"))
        crossing = _last_above(t, rows @ self.light * self.estimable, top.place, 0)
        estimate = crossing if np.isfinite(crossing) else np.nan
        if top.opposed.size:
            return Landmark(estimate, -np.inf, self.time(top).upper, top.note)
        short = self._ratios(rows)
        lower, upper = _last_above(t, short, top.first), _last_above(t, short, top.last, -1)
        upper = max(upper, t[0])
        if lower == -np.inf:
            return Landmark(estimate, -np.inf, upper, top.note or _NO_RISE)
        place = min(int(np.searchsorted(t, (lower + upper) / 2)), top.last)
        return self._landmark(estimate, lower, upper, top.note, rows[place], place)

    def _smoothed(self) -> tuple[np.ndarray, float]:
        """Rows of the light fit, smoothed just enough for its peak to have a clear curvature.

        A rough curve's maximum is biased upwards, and its slope says little. The kernel is the
        Gaussian one of fourth order (Wand and Schucany 1990), which leaves a cubic as it is.
        The second result is the most that it keeps of the knots' ripple.
        """
        fitted, place, n = np.where(self.estimable, self.fitted, np.nan), self.place, len(self.t)
        foot = max(np.nanmin(fitted[: place + 1]), np.nanmin(fitted[place:]))
        beyond = np.flatnonzero(~(fitted > (fitted[place] + foot) / 2))
        frequencies = np.pi * np.arange(n) / n
        decay = np.outer(np.abs(beyond - place).min() * _BANDWIDTHS, frequencies) ** 2 / 2
        gains, spectrum = (1 + decay) * np.exp(-decay), fft.dct(self.rows, axis=0, norm="ortho")
        second = np.zeros(n)
        second[np.clip(place, 1, n - 2) + np.arange(-1, 2)] = -1, 2, -1
        bends = (gains * fft.dct(second, norm="ortho")) @ spectrum
        variance = self.slopes.errors(bends, np.full(len(bends), self.t[place])).variance
        clarity = bends @ self.smooth / np.sqrt(variance + 1e-300)
        chosen = np.minimum(clarity, _CLEAR_CURVATURE).argmax()
        sampling = self.spread.sampling
        spans = sampling.basis.size * np.ptp(self.t) / np.ptp(sampling.support.nodes)
        kept = float(np.interp(spans, np.arange(n), gains[chosen]))
        return fft.idct(gains[chosen, :, None] * spectrum, axis=0, norm="ortho"), kept

    def _informed(self, values: np.ndarray) -> np.ndarray:
        """A wild stretch that few units inform must not pass for the peak."""
        return np.where(self.estimable, values, -np.inf)

    def _ratios(self, rows: np.ndarray, slope_ripple: np.ndarray | None = None) -> np.ndarray:
        """The t statistics of `rows` over their critical values. Slopes bring a ripple."""
        spread, ripple = self.spread, self.ripple
        if slope_ripple is not None:
            spread, ripple = self.slopes, slope_ripple
        variance, df, estimable = spread.errors(rows, self.t)
        critical = np.sqrt(variance + ripple + 1e-300) * t_quantile(df, self.alpha)
        return np.asarray(rows @ self.light / critical * estimable)

    def _landmark(
        self, estimate: float, lower: float, upper: float, note: str, row: np.ndarray, place: int
    ) -> Landmark:
        return Landmark(estimate, lower, upper, note, None if note else row, self.values.df[place])


def difference(
    sampling: Sampling,
    contrasts: tuple[np.ndarray, np.ndarray],
    a: Landmark,
    b: Landmark,
    level: float,
    df: float,
) -> Landmark:
    """a less b, by the delta method, with each one's error recovered from its limits."""
    estimate = a.estimate - b.estimate
    if a.gradient is None or b.gradient is None:
        return Landmark(estimate, a.lower - b.upper, a.upper - b.lower, a.note or b.note)
    errors = []
    for contrast, own in zip(contrasts, (a, b), strict=True):
        parts = np.concatenate([s.influence @ own.gradient @ contrast for s in sampling.samples])
        se = (own.upper - own.lower) / 2 / t_quantile(own.df, 1 - level)
        errors.append(parts * se / (np.linalg.norm(parts) + 1e-300))
    centre = (a.lower + a.upper - b.lower - b.upper) / 2
    half = float(np.linalg.norm(errors[0] - errors[1]) * t_quantile(df, 1 - level))
    return _holding(Landmark(estimate, centre - half, centre + half))


def _unknown(note: str) -> Landmark:
    return Landmark(np.nan, -np.inf, np.inf, note)


def _holding(found: Landmark) -> Landmark:
    """Widened, if need be, to hold the estimate."""
    lower, upper = np.fmin(found.lower, found.estimate), np.fmax(found.upper, found.estimate)
    return found._replace(lower=lower, upper=upper)


def _maxima(values: np.ndarray) -> np.ndarray:
    padded = np.pad(values, 1, constant_values=-np.inf)
    return np.flatnonzero((values > padded[:-2]) & (values >= padded[2:]))


def _climb(values: np.ndarray, place: int) -> int:
    """The local maximum that lies uphill."""
    for step in (1, -1):
        while 0 <= place + step < len(values) and values[place + step] > values[place]:
            place += step
    return place


def _vertex(t: np.ndarray, values: np.ndarray, place: int) -> float:
    """The time of a maximum, between the grid's points."""
    around = values[max(place - 1, 0) : place + 2]
    if len(around) < 3 or not np.isfinite(around).all() or np.ptp(around) == 0:
        return float(t[place])
    before, after = np.diff(around)
    return float(t[place] + (t[1] - t[0]) * (before + after) / (before - after) / 2)


def _last_above(t: np.ndarray, values: np.ndarray, place: int, limit: float = 1) -> float:
    """The time at which `values` fall through `limit` after last exceeding it before `place`."""
    above = np.flatnonzero(values[: place + 1] > limit)
    if not above.size:
        return -np.inf
    k = above[-1]
    after = min(k + 1, len(t) - 1)
    if values[after] > limit:
        return float(t[k])
    return float(np.interp(limit, values[[after, k]], t[[after, k]]))


def _first_above(t: np.ndarray, values: np.ndarray, place: int) -> float:
    return -_last_above(-t[::-1], values[::-1], len(t) - 1 - place)
