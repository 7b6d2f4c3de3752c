"""Let an estimator of one response take several."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from inspect import signature
from time import perf_counter
from typing import Any, ParamSpec, TypeVar

from curvemix.data import Curves
from curvemix.errors import CurvemixError, first_few, held_warnings, warn
from curvemix.output.finish import finish
from curvemix.progress import Progress
from curvemix.regression.results.channels import ChannelsResult
from curvemix.regression.results.regression import RegressionResult
from curvemix.terms import build_design, find_units
from curvemix.terms.design import require_curves
from curvemix.terms.syntax import by_response

Single = TypeVar("Single", bound=RegressionResult)
P = ParamSpec("P")


def each_response(fit: Callable[P, Single]) -> Callable[P, Single | ChannelsResult]:
    """Fit ``x + y ~ ...`` one response at a time, and join the results."""
    parameters = signature(fit)

    @wraps(fit)
    def fitted(*args: P.args, **kwargs: P.kwargs) -> Single | ChannelsResult:
        options = parameters.bind(*args, **kwargs).arguments
        formula, data = options.pop("formula"), options.pop("data")
        require_curves(data)
        formulas = by_response(formula, data.variables, list(data.covariates.columns))
        if len(formulas) == 1:
            return fit(*args, **kwargs)
        compare_r = options.pop("compare_r", False)
        return finish(_fit_all(fit, formula, formulas, data, options), compare_r)

    return fitted


def _fit_all(
    fit: Callable[..., RegressionResult],
    formula: str,
    formulas: dict[str, str],
    data: Curves,
    options: dict[str, Any],
) -> ChannelsResult:
    start, fits = perf_counter(), {}
    said: dict[tuple[str, Any], list[str]] = {}
    with Progress("Fitting each response", len(formulas)) as step:
        for name, own in formulas.items():
            try:
                with held_warnings() as held:
                    fits[name] = fit(own, data, **options)
            except CurvemixError as error:
                raise type(error)(f"For {name!r}: {error}", error.code) from error
            fits[name].warnings = tuple(message for message, _ in held)
            for warning in dict.fromkeys(held):
                said.setdefault(warning, []).append(name)
            step()
    for (message, category), names in said.items():
        whose = "" if len(names) == len(fits) else f"For {first_few(map(repr, names))}: "
        warn(whose + message, category)
    first = next(iter(fits.values())).model.problem
    cluster = options.get("cluster") or (first.units.found and first.units.name)
    with held_warnings():
        extras = {name: options.get(name) for name in ("offset", "trials", "weights")}
        design = build_design(formula, data, needs=cluster or (), functional=True, **extras)
    units = replace(find_units(design, cluster), found=first.units.found)
    return ChannelsResult(design, units, fits, perf_counter() - start)
