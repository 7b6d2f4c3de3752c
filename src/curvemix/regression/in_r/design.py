"""The Python side of r_reference/design.R, for any model.

`table_for_r` states the user's table and formula as data, for R's `make_design`. `ask_r` has R
describe its design, and `pairs` judges ours against that without R. If one of those pairs differs,
report them and stop: the two sides would not be fitting the same data.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from curvemix.bridge.call import call_r
from curvemix.bridge.comparison import Comparison, Row
from curvemix.bridge.pairs import Answer, Pair
from curvemix.linalg.bases import Basis, Hats, KnotSplines, SplineBasis
from curvemix.regression.problem import Problem
from curvemix.regression.results.surfaces import nonlinear_part, surface_terms
from curvemix.terms import Design, Units
from curvemix.terms.coding import Coding
from curvemix.terms.gaps import affordable
from curvemix.terms.integrals import Integral
from curvemix.terms.syntax import Expression, parse_right_side
from curvemix.terms.tree import Node

R_FUNCTION = "stats::model.matrix"
_SAME = (1e-6, "R makes its own design from the table and the formula; only rounding may differ.")


def table_for_r(design: Design, units: Units | None = None) -> dict[str, Any]:
    """The columns that the model reads, for all curves, and the tree of the formula."""
    data, (curve, t) = design.data, design.data.points()
    tree = parse_right_side(design.formula, data.variables, list(data.covariates.columns))
    options = {
        key.split()[0]: own.tree
        for key, (own,) in design._extras.items()
        if not own.tree.is_call("offset")
    }
    unit_columns = _unit_columns(design, units)
    nodes = [node for own in (tree, *options.values()) for node in own.walk()]
    names = {str(node.value) for node in nodes if node.kind in ("column", "constant")}
    names |= {*design.responses, *unit_columns}
    computed = _computed(design)
    return {
        "formula": _plain(tree, computed),
        **{name: _plain(own, computed) for name, own in options.items()},
        **({} if design.weights is None else {"weights": design._given_weights}),
        "responses": list(design.responses),
        "curve": curve + 1,
        "t": t,
        "variables": {name: data.flat(name) for name in data.variables if name in names},
        "covariates": {
            name: _column(own) for name, own in data.covariates.items() if name in names
        },
        "units": unit_columns or None,
        "fixed": _our_columns(design.x, design._coding),
        "bends": {term: _bends(design, term) for term in surface_terms(design, "s")},
        "random": [
            _our_columns(term.z, term._coding) | {"groups": list(term._grouping.names)}
            for term in design.random
        ],
    }


def ask_r(table: dict[str, Any]) -> Answer:
    """R's design, in brief."""
    return dict(call_r("design", "describe_design", table=table).value)


def pairs(design: Design, units: Units | None, answer: Answer) -> list[Pair]:
    """The curves and points used, the columns, and the groups."""
    x = np.column_stack([design.x, *(term.z for term in design.random)])
    names = [*design.columns, *(name for term in design.random for name in term.columns)]
    misnamed = sum(
        not all(part in name for part in labels.split("\n"))
        for name, labels in zip(names, answer["labels"], strict=False)
    )
    blocks = [
        next(place for place, block in enumerate(term.blocks, 1) if column in block)
        for term in design.random
        for column in range(len(term.columns))
    ]
    # lme4 leaves overlapping bars as they are, where we merge them.
    own_blocks = np.nan_to_num(answer["block"]) + np.isnan(answer["block"]) * np.array(blocks)
    groups = [term.codes for term in design.random]
    ours = np.column_stack([*([] if units is None else [units.codes]), *groups, 0 * design.rows])
    theirs = answer["groups"][:, int(units is None) :] - 1
    return [
        _pair(
            "design, curves used",
            [design.rows + 1, design.counts, _sums(design)],
            [answer["rows"], answer["counts"], answer["sums"]],
        ),
        _pair(
            "design, columns",
            [x, design.constant, [0, 0]],
            [answer["x"], answer["constant"], [answer["surplus"], misnamed]],
        ),
        _pair("design, groups", [ours[:, :-1], blocks], [theirs, own_blocks]),
    ]


def differing(rows: Sequence[Row]) -> Comparison:
    """The comparison that ends at the design."""
    return Comparison(rows, unjudged=["the fit, since R's design is another"])


def standardising(problem: Problem) -> dict[str, Any]:
    """What R needs besides the table to weigh the points and standardise the columns."""
    margins = problem.design.margins
    return {
        "family": problem.family.name,
        "weighted": problem.rates_differ,
        "margins": np.array([np.isin(range(len(margins)), own) for own in margins]),
    }


def basis_for_r(basis: Basis, times: np.ndarray) -> dict[str, np.ndarray]:
    """The knots of B-splines, which R then builds; or else a table that includes `times`."""
    if isinstance(basis, Hats):
        return {"times": basis.nodes, "values": np.eye(basis.size)}
    if isinstance(basis, KnotSplines):
        return {"knots": basis.knots}
    if isinstance(basis, SplineBasis):
        places = np.arange(-3, basis.size + 1) * 1.002 / (basis.size - 3) - 0.001
        return {"knots": basis.start + places * (basis.stop - basis.start)}
    times = np.union1d(times, np.linspace(times.min(), times.max(), 40 * basis.size + 1))
    return {"times": times, "values": basis.evaluate(times)}


def unjudged(answer: Answer) -> list[str]:
    """The transforms that R does not have, and took from us."""
    return [f"the values of {text}" for text in answer["borrowed"]]


def _pair(quantity: str, ours: Sequence[Any], theirs: Sequence[Any]) -> Pair:
    """Whole numbers must be equal, and other columns agree relative to their largest value."""
    python, r = ([np.asarray(part) for part in side] for side in (ours, theirs))
    if [part.shape for part in python] != [part.shape for part in r]:
        return Pair(quantity, 1.0, 0.0, 1, *_SAME)
    scales = []
    for part in python:
        size = np.abs(part).max(axis=0, initial=0) * (part.dtype.kind == "f")
        scales.append(np.broadcast_to(size + (size == 0), part.shape))
    return Pair(quantity, _joined(python), _joined(r), _joined(scales), *_SAME)


def _joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Never empty, since no values would count as a disagreement."""
    return np.concatenate([[1], *map(np.ravel, parts)])


def _sums(design: Design) -> np.ndarray:
    """For each curve, weighted sums of all that the fit reads at its points."""
    t = design.data.points()[1]
    channels = np.concatenate([design.channel_of(term) for term in (None, *design.random)])
    sums = np.zeros((len(design.rows), 1 + len(design.extras) + np.count_nonzero(channels)))
    for (rows, times, y, along), extras in design.points():
        weights = 2 + np.cos(7 * (times - t.min()) / np.ptp(t))
        read = [own for own in (y, *extras, *(along[c] for c in channels)) if own is not None]
        sums[rows] = np.transpose([np.where(np.isnan(y), 0, weights * own).sum(1) for own in read])
    return sums


def _unit_columns(design: Design, units: Units | None) -> list[str]:
    if units is None or design.random:
        return []
    return [units.name] if units.found else list(units.asked)


def _column(values: pd.Series) -> dict[str, Any]:
    if isinstance(values.dtype, pd.CategoricalDtype):
        codes = np.where(values.isna(), np.nan, values.cat.codes + 1.0)
        return {"kind": "factor", "values": codes, "labels": [*map(str, values.cat.categories)]}
    logical = pd.api.types.infer_dtype(values) == "boolean"
    if logical or pd.api.types.is_numeric_dtype(values):
        numbers = values.to_numpy(float, na_value=np.nan)
        column = {"kind": "logical" if logical else "number", "values": numbers}
        # R has no 64-bit integers, and rounding would merge long identifiers.
        rounded = pd.api.types.is_integer_dtype(values) and (np.abs(numbers) >= 2**53).any()
        return column | ({"digits": [*map(str, values.array)]} if rounded else {})
    text = np.array([None if pd.isna(value) else str(value) for value in values], object)
    return {"kind": "text", "values": text, "labels": pd.unique(text)}


def _our_columns(x: np.ndarray, coding: Coding) -> dict[str, Any]:
    """Our columns, each with the texts of its term's factors."""
    # Each function of a lagged ff() is a factor of its own.
    parts = [{own.tree: own.name for own in channel} for channel in coding.channels()]
    terms = {
        str(column): [
            parts[column][key.tree]
            if key in coding.integrals and key in coding.varying
            else str(key.tree)
            for key in coding.expressions[name]
        ]
        for name, columns in coding.terms.items()
        for column in columns
    }
    return {"x": x, "terms": terms}


def _computed(design: Design) -> dict[Node, dict[str, Any]]:
    """Our values of each transform, for R to use only if it has no such function."""
    found: dict[Expression, dict[str, Any]] = {}
    for coding in (design._coding, *(term._coding for term in design.random)):
        for key, factor in coding.factors.items():
            if key in coding.integrals:
                found[key] = {"functions": _integral(coding.integrals[key], design)}
            elif key.tree.is_call("s"):
                matrix = np.array(factor.state[str(key.tree)]["matrix"])
                found[key] = {"functions": {"matrix": matrix}}
            elif key.code is not None and key not in coding.varying:
                used = factor.values(coding.fitted, str).reshape(len(design.rows), -1)
                values = np.full((len(design.data), used.shape[1]), np.nan)
                values[design.rows] = used + (factor.levels is not None)
                found[key] = {"values": values, "coding": factor.reduced and factor.reduced.table}
    for key in design._pointwise.factors:
        if key.code is not None:
            found[key] = {"values": design._pointwise._flat(key, design.data)}
    return {key.tree: value for key, value in found.items()}


def _integral(integral: Integral, design: Design) -> dict[str, Any]:
    functions: dict[str, Any] = basis_for_r(integral.functions.parent, integral.nodes)
    functions |= {"matrix": integral.functions.matrix, "nodes": integral.nodes}
    functions |= {"gaps": gaps_for_r(integral, design)}
    if integral.lag:
        functions |= {"zero_outside": integral.zero_outside, "lag": np.array(integral.lag)}
        functions |= {"lags": integral.midpoints, "at": integral.computed_at(design.data)}
    return functions


def gaps_for_r(integral: Integral, design: Design) -> dict[str, Any] | None:
    """What R needs to predict a predictor's gaps."""
    if (gaps := integral.gaps) is None:
        return None
    covariates = gaps.covariates(design.data, design.rows)
    values = np.hstack([covariates, integral.at_knots(design.data, design.rows, gaps.knots)])
    given = {"knots": gaps.knots, "covariance": gaps.covariance, "covariates": covariates}
    return given | {"read": affordable(values) + 1}


def _bends(design: Design, term: str) -> dict[str, Any]:
    rows = nonlinear_part(design, term)[1]
    return {"differences": rows, "constant": not rows[:, ~design.constant].any()}


def _plain(node: Node, computed: dict[Node, dict[str, Any]]) -> dict[str, Any]:
    return {
        "kind": node.kind,
        "value": node.value if isinstance(node.value, str) else float(node.value),
        "text": str(node),
        "arguments": [_plain(own, computed) for own in node.arguments],
        "keywords": {key: _plain(own, computed) for key, own in node.keywords},
        "python": computed.get(node),
    }
