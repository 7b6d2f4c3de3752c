"""What an ``ff()`` term asks for, and the times at which its predictor can answer."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from curvemix.data import Curves
from curvemix.errors import DataError, FormulaError
from curvemix.linalg.grids import even_grid
from curvemix.terms.functions import evaluate
from curvemix.terms.syntax import Expression
from curvemix.terms.values import count, numbers

# Of the shortest step: how far a file's digits may have rounded a time.
_ROUNDED = 0.01


@dataclass(frozen=True, eq=False)
class Request:
    """An ``ff()`` term as it was written, and the times at which its predictor is recorded."""

    name: str
    variable: str
    lag: tuple[float, float] | None
    size: int | None
    zero_outside: bool
    nodes: np.ndarray
    skipped: np.ndarray
    """For each step between those, how many times the response has there, beyond one."""

    @classmethod
    def of(cls, term: Expression, data: Curves, rows: np.ndarray, response: str) -> Request:
        tree, keywords = term.tree, dict(term.tree.keywords)
        usage = "Write ff(x), with a variable's name, and optionally k=, lag=(a, b) and outside=0."
        kinds = [node.kind for node in tree.arguments]
        if kinds != ["column"] or keywords.keys() - {"lag", "k", "outside"}:
            raise FormulaError(f"Cannot read {term.name}. {usage}")
        try:
            given = {name: evaluate(node, {}, {}) for name, node in keywords.items()}
            size = count("k", given["k"], 4) if "k" in given else None
            ends = None if given.get("lag") is None else numbers(given["lag"])
            if ends is not None and not (
                ends.shape == (2,) and -np.inf < ends[0] < ends[1] < np.inf
            ):
                raise ValueError("lag must be (shortest, longest)")
            if "outside" in given and (ends is None or given["outside"] != 0):
                raise ValueError("outside can only be 0, and needs lag=")
        except (KeyError, TypeError, ValueError) as error:
            raise FormulaError(f"Cannot read {term.name}: {error}. {usage}") from None
        lag = None if ends is None else (float(ends[0]), float(ends[1]))
        variable = str(tree.arguments[0].value)
        nodes = observed_times(data, variable, rows)
        if lag:
            _check_lag(term, lag, nodes, data)
        skipped = _skipped(data, rows, nodes, response)
        return cls(term.name, variable, lag, size, "outside" in given, nodes, skipped)

    @property
    def distinct(self) -> int:
        """How many of the predictor's times the integral spans."""
        return int(np.sum(self.nodes - self.nodes[0] <= np.ptp(self.lag or self.nodes)))

    def knows(self, t: np.ndarray) -> np.ndarray:
        """Mask of the response's times at which the predictor is known at every lag."""
        first, last = known_window(self.nodes, self.lag, self.zero_outside)
        return (t >= first) & (t <= last)


def known_window(
    nodes: np.ndarray, lag: tuple[float, float] | None, zero_outside: bool
) -> tuple[float, float]:
    """The first and last times at which the predictor is known at every lag."""
    if lag is None or zero_outside:
        return -np.inf, np.inf
    slack = _ROUNDED * np.diff(nodes).min()
    return float(nodes[0] + lag[1] - slack), float(nodes[-1] + lag[0] + slack)


def observed_times(data: Curves, variable: str, rows: np.ndarray) -> np.ndarray:
    """The predictor's own grid, or an even one over its times."""
    if len(times := _times(data, variable, rows)) < 2:
        raise DataError(f"{variable!r} is observed at one time only. Make it a covariate.")
    return times


def _times(data: Curves, variable: str, rows: np.ndarray) -> np.ndarray:
    seen = []
    for _, t, (values,) in data.blocks(variable, rows):
        observed = ~np.isnan(values)
        seen.append(t[observed.any(axis=0)] if t.ndim == 1 else t[observed])
    times = np.unique(np.concatenate(seen))
    if data.grid is not None:
        return times
    most = fine_size(data)
    return times if len(times) <= most else np.linspace(times[0], times[-1], most)


def fine_size(data: Curves) -> int:
    """The size of an even grid that is finer than curves at their own times."""
    return max(2 * int(np.median(data.lengths)), len(even_grid(0, 1)))


def _skipped(data: Curves, rows: np.ndarray, nodes: np.ndarray, response: str) -> np.ndarray:
    if len(nodes) == (fine_size(data) if data.grid is None else len(data.grid)):
        return np.zeros(len(nodes) - 1)
    times = _times(data, response, rows)
    return np.maximum(np.diff(np.searchsorted(times, nodes)) - 1, 0)


def _check_lag(term: Expression, lag: tuple[float, float], nodes: np.ndarray, data: Curves) -> None:
    (first, last), step = data.domain, np.diff(nodes).min()
    if lag[1] > last - nodes[0] or lag[0] < first - nodes[-1]:
        fault = f"reach beyond the curves, which run from {first:g} to {last:g}"
    elif np.ptp(lag) < step / 2:
        fault = f"span far less than the {step:g} between the predictor's times"
    else:
        return
    raise FormulaError(f"In {term.name}, the lags {fault}. Give them in the data's units of time.")
