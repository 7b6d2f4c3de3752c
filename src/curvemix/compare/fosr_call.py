"""State a least-squares regression in the terms of r_reference/fosr.R, and read the answer."""

from __future__ import annotations

from typing import Any

import numpy as np

from curvemix.compare.bridge import call_r
from curvemix.compare.pairs import Answer
from curvemix.models.regression.problem import Problem
from curvemix.numerics.bases import SplineBasis

# Points x squared coefficients that R's QR decomposition gets through in a second, roughly.
_WORK_PER_SECOND = 2e9
_POINTS_PER_SECOND = 1e5
# pffr's defaults redo the decomposition in every iteration.
_MOST_USUAL_WORK = 5e7


class FosrCall:
    """R is given the data, the standardised columns and the basis; never an estimate."""

    def __init__(self, problem: Problem, at: np.ndarray) -> None:
        self.problem, self.at = problem, at
        self.n_points = problem.equations.n_points
        self.n_coefficients = int(problem.equations.active.sum())
        x, constant = problem.columns.x, problem.design.constant
        self._intercept = bool((x[:, 0] == 1).all() and not constant[0])
        slopes = slice(int(self._intercept), None)
        self._data: dict[str, Any] = observations(problem) | {
            "x": x[:, slopes],
            "constant": constant[slopes],
            "intercept": self._intercept,
        }

    @property
    def expected_seconds(self) -> float:
        """The order of magnitude of R's time."""
        work = (self.n_points + 500 * self.n_coefficients) * float(self.n_coefficients) ** 2
        return work / _WORK_PER_SECOND + self.n_points / _POINTS_PER_SECOND

    def fit(self, start: np.ndarray | None = None) -> Answer:
        """The same model, with R's search beginning at its own default or at `start`."""
        problem, varying = self.problem, ~self.problem.design.constant
        basis = problem.spectrum.modes.parent
        options: dict[str, Any] = {
            "lambda_": problem.smoothing[varying],
            "start": None if start is None else start[varying],
        }
        if self._intercept and isinstance(basis, SplineBasis) and basis.order == 2:
            function = "fosr_pffr"
            options |= {"at": self.at, "k": basis.size}
        else:
            function = "fosr_mgcv"
            options |= {
                "basis": basis.evaluate(self._data["time"]),
                "basis_at": basis.evaluate(self.at),
                "penalty": basis.penalty,
            }
        result = call_r("fosr", function, **self._data, **options)
        smoothing = np.zeros(len(varying))
        smoothing[varying] = result.value.pop("lambda")
        return self._read(result.value) | {"smoothing": smoothing, "warnings": result.warnings}

    def usual(self) -> Answer | None:
        """pffr's defaults; None if they would be slow or the model has no intercept curve."""
        size = 20 + 5 * (len(self.problem.smoothing) - 1)
        if not self._intercept or self.n_points * size**2 > _MOST_USUAL_WORK:
            return None
        return self._read(call_r("fosr", "fosr_usual", **self._data, at=self.at).value)

    def _read(self, value: Answer) -> Answer:
        """R's result, for the user's own columns."""
        transform = self.problem.columns.transform
        variance = np.einsum("ia,tab,ib->ti", transform, value.pop("covariance"), transform)
        estimate = value["estimate"] @ transform.T
        return value | {"at": self.at, "estimate": estimate, "se": np.sqrt(variance)}


def observations(problem: Problem) -> dict[str, np.ndarray]:
    """The response as R's `y` and `time`, with `curve` unless the curves share a grid."""
    design = problem.design
    data = design.data.subset(design.rows)
    curve, t = data.points()
    y = data.flat(design.responses[0])
    seen = ~np.isnan(y)
    curve, t, y = curve[seen], t[seen], y[seen]
    if len(data) * len(problem.times) <= 4 * len(y):
        matrix = np.full((len(data), len(problem.times)), np.nan)
        matrix[curve, np.searchsorted(problem.times, t)] = y
        # A matrix cannot hold two values of one curve at one time.
        if np.count_nonzero(~np.isnan(matrix)) == len(y):
            return {"y": matrix, "time": problem.times}
    return {"y": y, "time": t, "curve": curve + 1}
