"""Tables and tests from estimated curves."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from curvemix.errors import check_share
from curvemix.inference.estimate import Estimate, joint_test


@dataclass(frozen=True)
class CurveTest:
    """A test that an effect is zero at every time, and where it is not."""

    __test__ = False

    term: str
    p_value: float
    """For the hypothesis of no effect at any time."""
    intervals: list[tuple[float, float]]
    """Stretches of time with an effect; the chance of any false one is at most `alpha`."""
    alpha: float
    statistic: float
    """The largest absolute t statistic."""

    @property
    def where(self) -> str:
        """The intervals in words."""
        ends = np.unique(self.intervals[:4])
        # Enough digits to tell the ends apart, however far the times are from zero.
        digits = 4
        if len(ends) > 1:
            digits = max(digits, 2 + int(np.log10(np.abs(ends).max() / np.diff(ends).min())))
        text = {t: np.format_float_positional(t, digits, fractional=False, trim="-") for t in ends}
        shown = [text[a] if a == b else f"{text[a]} to {text[b]}" for a, b in self.intervals[:4]]
        more = f" and {len(self.intervals) - 4} more" if len(self.intervals) > 4 else ""
        return ", ".join(shown) + more or "nowhere"

    def __repr__(self) -> str:
        return f"<Test of {self.term}: p = {self.p_value:.3g}, significant: {self.where}>"


def curve_table(estimates: Mapping[str, Estimate], t: np.ndarray, level: float) -> pd.DataFrame:
    """Each curve at `t`, with pointwise intervals and its simultaneous band."""
    check_share("level", level)
    columns = []
    for curve in estimates.values():
        values = curve.at(t)
        band = values.band(curve.band_levels(t, level))
        # On the far side of a flattened peak, the band can be the tighter of the two.
        interval = np.minimum(values.interval(level), 0.99 * band)
        ends = values.estimate + np.concatenate([interval, band]) * [[-1], [1], [-1], [1]]
        columns.append([t, values.estimate, values.se, *ends])
    names = ["t", "estimate", "se", "lower", "upper", "band_lower", "band_upper"]
    table = dict(zip(names, np.concatenate(columns, axis=1), strict=True))
    return pd.DataFrame({"term": np.repeat(list(estimates), len(t)), **table})


def average_table(
    estimates: Mapping[str, Estimate], start: float, stop: float, level: float
) -> pd.DataFrame:
    """Each curve's mean from `start` to `stop`."""
    check_share("level", level)
    rows = []
    for term, curve in estimates.items():
        mean = curve.average(start, stop)
        lower, upper = mean.estimate + mean.interval(level) * [[-1], [1]]
        numbers = np.concatenate([mean.estimate, mean.se, lower, upper, mean.df, mean.p_value()])
        rows.append([term, start, stop, *numbers])
    names = ["term", "start", "stop", "estimate", "se", "lower", "upper", "df", "p_value"]
    return pd.DataFrame(rows, columns=names)


def curve_test(term: str, estimates: list[Estimate], alpha: float) -> CurveTest:
    """Test that all of the curves are zero."""
    check_share("alpha", alpha)
    p_value, significant = joint_test(estimates, alpha)
    times = estimates[0].times
    edges = np.flatnonzero(np.diff(significant, prepend=False, append=False)).reshape(-1, 2)
    intervals = [(float(times[first]), float(times[after - 1])) for first, after in edges]
    statistic = max(float(np.abs(curve.statistics).max()) for curve in estimates)
    return CurveTest(term, p_value, intervals, alpha, statistic)
