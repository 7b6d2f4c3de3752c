"""The estimators: build a design, fit, wrap the fit, and compare with R if asked."""

from __future__ import annotations

from collections.abc import Sequence
from time import perf_counter

from curvemix.compare import require_r
from curvemix.compare.regression import packages_for
from curvemix.data import Curves
from curvemix.design import build_design
from curvemix.errors import FormulaError, OptionError, check_choice
from curvemix.models.bases import BasisChoice, as_choice
from curvemix.models.regression import RandomOptions, fit_regression
from curvemix.models.regression.problem import Smoothing
from curvemix.results.regression import RegressionResult


def fosr(
    formula: str,
    data: Curves,
    *,
    basis: int | BasisChoice | None = None,
    smoothing: Smoothing = "reml",
    errors: str = "robust",
    cluster: str | Sequence[str] | None = None,
    family: str = "gaussian",
    compare_r: bool = False,
) -> RegressionResult:
    """Function-on-scalar regression: y_i(t) = x_i' beta(t) + e_i(t).

    Args:
        formula: Such as ``"y ~ group * age"``. ``const(age)`` holds a term constant over time.
        data: The curves and their covariates.
        basis: A number of cubic P-splines, or a basis such as ``Cyclic(period=1440)``. By
            default, P-splines sized from the data.
        smoothing: ``"reml"``, 0 for none, or fixed values: one, one per coefficient, or a dict.
        errors: ``"robust"`` allows any correlation within a unit. ``"gls"`` also weights the
            points by an estimated covariance, which gains precision when curves have gaps.
            ``"independent"`` assumes no correlation, as ``pffr`` does.
        cluster: The column that names the independent units, if they are not the curves.
        family: The distribution of the response.
        compare_r: Also refit in R, and keep the outcome as ``comparison``.

    >>> from curvemix import simulate
    >>> fit = fosr("y ~ group + age", simulate.fosr().data)
    >>> fit.test("group").p_value < 0.05
    True
    """
    check_choice("errors", errors, ("robust", "independent", "gls"))
    check_choice("family", family, ("gaussian",))
    if cluster is not None and errors == "independent":
        raise OptionError("errors='independent' ignores cluster. Use 'robust' or 'gls' with it.")
    choice = as_choice(basis)
    if compare_r:
        require_r(packages_for(errors == "gls"))
    start = perf_counter()
    design = build_design(formula, data, needs=() if cluster is None else cluster)
    if design.random:
        raise FormulaError(
            f"fosr has no random terms. Use fmm, or cluster={design.random[0].factor!r}."
        )
    random = RandomOptions() if errors == "gls" else None
    model = fit_regression(design, choice, smoothing, errors, cluster, random)
    result = RegressionResult(model, perf_counter() - start)
    if compare_r:
        result.compare_r()
    return result
