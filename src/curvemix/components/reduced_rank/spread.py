"""How the curves' SD changes with time, from the variance among the units in each span.

As in Fan, Huang and Li (2007), the variance is smoothed by itself, and the correlation is fitted
afterwards. Fitted together, any roughness that the correlation missed would inflate the variance.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from scipy import optimize

from curvemix.linalg.bases import Bins
from curvemix.linalg.blocks import Block

# The prior of the change in the log SD over a span is Student's t, with this scale and these
# degrees of freedom: usually under a quarter, but the heavy tails allow a sudden fall.
_CHANGE, _TAILS = 0.2, 3


def variances_by_span(
    residuals: Iterable[Block], units: np.ndarray, spans: Bins
) -> tuple[np.ndarray, np.ndarray]:
    """Degrees of freedom and variances, to which each unit in a span contributes once.

    They are about the span's own average, since a fitted mean can miss all of a few curves.
    """
    counts, sums, squares = table = np.zeros((3, units.max() + 1, spans.size))
    for rows, times, (values,) in residuals:
        seen = ~np.isnan(values)
        places = np.broadcast_to(spans.index(times), seen.shape)[seen]
        for power, totals in enumerate(table):
            np.add.at(totals, (units[rows][np.nonzero(seen)[0]], places), values[seen] ** power)
    n, means = np.count_nonzero(counts, axis=0).clip(1), sums / counts.clip(1)
    pairs = means.sum(axis=0) ** 2 - (means**2).sum(axis=0)
    return n - 1, ((squares / counts.clip(1)).sum(axis=0) - pairs / (n - 1).clip(1)) / n


def smooth_log_sd(
    df: np.ndarray, squares: np.ndarray, known: np.ndarray | float, plain: np.ndarray
) -> np.ndarray:
    """The posterior mode of log v in each span, where the variance is `known` + v^2 `plain`."""
    unit = np.average(squares + known, weights=df + 1)

    def deviance(logs: np.ndarray) -> tuple[float, np.ndarray]:
        own, changes = plain * np.exp(2 * logs), np.diff(logs) / _CHANGE
        total = known + own
        value = df @ (np.log(total / unit) + squares / total)
        value += (_TAILS + 1) * np.log1p(changes**2 / _TAILS).sum()
        pulls = 2 * (_TAILS + 1) * changes / (_TAILS + changes**2) / _CHANGE
        slope = 2 * df * own * (total - squares) / total**2
        return float(value), slope - np.diff(pulls, prepend=0, append=0)

    # The bounds only keep the search from overflowing.
    start = np.full(len(df), np.log(unit / np.average(plain, weights=df + 1)) / 2)
    bounds = optimize.Bounds(start - 20, start + 20)
    return np.asarray(optimize.minimize(deviance, start, jac=True, bounds=bounds).x)
