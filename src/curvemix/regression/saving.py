"""What a saved regression keeps in place of its curves, and what it takes from them again."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import linalg

from curvemix.errors import held_warnings
from curvemix.linalg.time_sums import sum_points
from curvemix.output.saving.curves import check_reproduced
from curvemix.output.saving.records import ABSENT
from curvemix.regression.family import Family
from curvemix.regression.influence import sum_by_unit
from curvemix.regression.kernels import Interpolation
from curvemix.regression.mixed.first_stage import MixedFit
from curvemix.regression.mixed.reml import Evaluation
from curvemix.regression.mixed.same_time import fit_same_time
from curvemix.regression.mixed.same_time_fit import SameTimeFit
from curvemix.regression.mixed.two_stages import fit_mixed
from curvemix.regression.model import RegressionModel
from curvemix.regression.problem import Problem, family_points
from curvemix.regression.set_up import normal_equations

if TYPE_CHECKING:
    from curvemix.regression.results.coefficients import CoefficientResult

_FROM_CURVES = "likelihood", "reductions", "sweeps", "_weight"


def start_tests(result: CoefficientResult) -> None:
    result._tests = {}


def power_rows(table: pd.DataFrame) -> dict[str, Any]:
    return {"rows": pd.DataFrame(table)}


def pooled_scores(model: RegressionModel) -> dict[str, Any]:
    """The units' scores let any test run, and are kept unless they would give a curve away."""
    return {} if "local" not in vars(model) or _pools(model.problem) else {"unit_scores": ABSENT}


def _pools(problem: Problem) -> bool:
    """Whether no curve can be solved for from its unit's sums of columns times residuals."""
    x, codes = problem.columns.regressors.scalars, problem.units.codes
    if problem.design.data.grid is None or np.bincount(codes).min() == 1:
        return False
    x = linalg.orth(x / np.linalg.norm(x, axis=0))
    inverses = np.linalg.pinv(sum_by_unit(codes, x[:, :, None] * x[:, None]), 1e-10, True)
    return bool(np.einsum("np,npq,nq->n", x, inverses[codes], x).max() < 1 - 1e-6)


def prediction_errors(mixed: MixedFit) -> dict[str, Any]:
    return {"errors": list(mixed.predictor.errors)}


def sum_again(problem: Problem) -> None:
    points = family_points(problem.design, problem.family, weights=problem.weights)
    sums = sum_points(points, problem.columns.regressors, problem.shift)
    vars(problem.sums).update(xx=sums.xx, xy=sums.xy, yy=sums.yy)
    vars(problem)["own_curves"] = None
    if not problem.linearised and not isinstance(problem.spectrum.modes, Interpolation):
        vars(problem)["equations"] = normal_equations(
            problem.sums, problem.spectrum, problem.design
        )


def repeat_first_stage(mixed: MixedFit) -> None:
    """Filled gaps and working responses come out of iterations, so those are run again. Only the
    curves' cross-products are taken from them, and evaluated at the saved covariance."""
    assert mixed.problem is not None
    structure, saved = mixed.structure, mixed.evaluation
    family, design = mixed.problem.family, mixed.problem.design
    family = replace(family, shape=Family.of(family.name, design).shape)
    start = replace(
        mixed.problem, family=family, weights=design.weights, linearised=False, around=None
    )
    with held_warnings():
        if isinstance(mixed, SameTimeFit):
            again = fit_same_time(start, structure.options, "robust")
        else:
            robust = structure.filled or design.channels
            again = fit_mixed(start, structure.options, "robust" if robust else "model")
    assert again.mixed is not None
    check_reproduced(saved.inverse, again.mixed.evaluation.inverse)
    fit = Evaluation(again.mixed.likelihood, saved.roots, saved.memory)
    vars(saved).update({name: vars(fit)[name] for name in _FROM_CURVES})
    vars(mixed)["enlarge"] = again.mixed.enlarge
    vars(mixed.problem)["own_curves"] = again.problem.own_curves
