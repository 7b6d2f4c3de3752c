"""Tables and tests from estimated curves."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from curvemix.errors import check_share
from curvemix.numerics.uncertainty import Estimate, joint_test, t_quantile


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
        shown = [f"{a:.4g}" if a == b else f"{a:.4g} to {b:.4g}" for a, b in self.intervals[:4]]
        more = f" and {len(self.intervals) - 4} more" if len(self.intervals) > 4 else ""
        return ", ".join(shown) + more or "nowhere"

    def __repr__(self) -> str:
        return f"<Test of {self.term}: p = {self.p_value:.3g}, significant: {self.where}>"


def curve_table(estimates: Mapping[str, Estimate], t: np.ndarray, level: float) -> pd.DataFrame:
    """Each curve at `t`, with pointwise intervals and its simultaneous band."""
    check_share("level", level)
    columns = []
    for curve in estimates.values():
        estimate, se, df = curve.at(t)
        near = se * t_quantile(df, 1 - level)
        far = se * t_quantile(df, curve.multiplicity.pointwise(1 - level))
        columns.append(
            [t, estimate, se, estimate - near, estimate + near, estimate - far, estimate + far]
        )
    names = ["t", "estimate", "se", "lower", "upper", "band_lower", "band_upper"]
    table = dict(zip(names, np.concatenate(columns, axis=1), strict=True))
    return pd.DataFrame({"term": np.repeat(list(estimates), len(t)), **table})


def average_table(
    estimates: Mapping[str, Estimate], start: float, stop: float, level: float
) -> pd.DataFrame:
    """Each curve's mean from `start` to `stop`."""
    check_share("level", level)
    mean, se, df = np.transpose([curve.average(start, stop) for curve in estimates.values()])
    half = se * t_quantile(df, 1 - level)
    return pd.DataFrame(
        {
            "term": list(estimates),
            "start": start,
            "stop": stop,
            "estimate": mean,
            "se": se,
            "lower": mean - half,
            "upper": mean + half,
            "df": df,
            "p_value": 2 * special.stdtr(df, -np.abs(mean / se)),
        }
    )


def curve_test(term: str, estimates: list[Estimate], alpha: float) -> CurveTest:
    """Test that all of the curves are zero."""
    check_share("alpha", alpha)
    p_value, significant = joint_test(estimates, alpha)
    times = estimates[0].times
    edges = np.flatnonzero(np.diff(significant, prepend=False, append=False)).reshape(-1, 2)
    intervals = [(float(times[first]), float(times[after - 1])) for first, after in edges]
    statistic = max(float(np.abs(curve.statistics).max()) for curve in estimates)
    return CurveTest(term, p_value, intervals, alpha, statistic)
