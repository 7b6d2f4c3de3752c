"""Every tidy table of a result, by name."""

from __future__ import annotations

from functools import singledispatch

import numpy as np
import pandas as pd

from curvemix.results.base import Result
from curvemix.results.components_base import ComponentResult
from curvemix.results.factor import FactorResult
from curvemix.results.mixed import MixedResult
from curvemix.results.regression import RegressionResult

Tables = dict[str, pd.DataFrame]

# Beyond this many rows, random curves are given on a thinner grid.
_MOST_ROWS = 2_000_000


def all_tables(result: Result) -> Tables:
    """The model's own tables, then what was left out and the comparison with R, if any."""
    tables, data = _tables(result), result.design.data
    if result.left_out:
        rows = [(label, why) for why, own in result.left_out.items() for label in data.labels(own)]
        tables["left_out"] = pd.DataFrame(rows, columns=["curve", "reason"])
    if result.comparison is not None:
        tables["comparison"] = result.comparison.table
    return tables


@singledispatch
def _tables(result: Result) -> Tables:
    raise NotImplementedError(type(result).__name__)


@_tables.register
def _regression(result: RegressionResult) -> Tables:
    tests = [result.test(term) for term in result.design.terms]
    stretches = [(test.term, *interval) for test in tests for interval in test.intervals]
    tables = {
        "coefficients": result.coef(),
        "tests": result.tests().drop(columns="significant"),
        "significant": pd.DataFrame(stretches, columns=["term", "start", "stop"]),
        "averages": result.average(),
        "r_squared": result.r_squared(),
    }
    if not result.model.problem.family.gaussian:
        tables["coefficients_response"] = result.coef(scale="response")
    return tables


@_tables.register
def _mixed(result: MixedResult) -> Tables:
    n_curves = sum(len(term.levels) * len(term.columns) for term in result.design.random)
    stride = -(-n_curves * len(result.grid) // _MOST_ROWS)
    return _regression(result) | {
        "random_effects": result.random_effects(result.grid[::stride]),
        "variance": result.variance(),
        "icc": result.icc(),
    }


def _long_scores(scores: pd.DataFrame, se: pd.DataFrame | None = None) -> pd.DataFrame:
    table = scores if se is None else scores.join(se.add_suffix("_se"))
    return table.reset_index(allow_duplicates=True)


@_tables.register
def _components(result: ComponentResult) -> Tables:
    t, functions, scores = result.grid, [], {}
    for name, level in result.levels.items():
        columns = {
            "level": name,
            "component": np.repeat(level.scores.columns, len(t)),
            "t": np.tile(t, level.n_components),
            "value": level.eigenfunctions.ravel(),
        }
        functions.append(pd.DataFrame(columns))
        stem = "scores" if len(result.levels) == 1 else f"scores_{name}"
        scores[stem] = _long_scores(level.scores, level.score_se)
    return {
        "coefficients": result.coef(),
        "mean": pd.DataFrame({"t": t, "mean": result.mean}),
        "eigenvalues": result.variance_explained(),
        "eigenfunctions": pd.concat(functions, ignore_index=True),
        **scores,
    }


@_tables.register
def _factors(result: FactorResult) -> Tables:
    functions = result.eigenfunctions
    index = pd.MultiIndex.from_product(
        [result.scores.columns, result.channels, result.grid], names=["component", "channel", "t"]
    )
    return {
        "coefficients": result.coef(),
        "moments": result.table(),
        "eigenvalues": pd.DataFrame(
            {"component": result.scores.columns, "eigenvalue": result.eigenvalues}
        ),
        "eigenfunctions": pd.DataFrame({"value": functions.ravel()}, index).reset_index(),
        "scores": _long_scores(result.scores),
        "diagnostics": result.diagnostics,
    }
