"""From a formula and curves to a `Design`, leaving out the curves that cannot be used."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np
import pandas as pd

from curvemix.data import Curves
from curvemix.errors import (
    DataError,
    DataWarning,
    FitWarning,
    FormulaError,
    first_few,
    held_warnings,
    unknown_name,
    warn,
)
from curvemix.terms.coding import fit_coding
from curvemix.terms.columns import (
    Column,
    Grouping,
    check_finite,
    column_names,
    name_curves,
    read_column,
    require_covariates,
    without_gaps,
)
from curvemix.terms.design import Design, require_curves
from curvemix.terms.detail import Evidence
from curvemix.terms.factors import fit_factor
from curvemix.terms.functions import declares_labels
from curvemix.terms.integral_request import Request
from curvemix.terms.integrals import Integral
from curvemix.terms.kinds import ConstantTerm, VaryingTerm
from curvemix.terms.pointwise import Channel, Pointwise
from curvemix.terms.random_terms import build_random_terms
from curvemix.terms.smooths import UNITS
from curvemix.terms.surfaces import check_places, find_surfaces
from curvemix.terms.syntax import Expression, Formula, Term, parse, term_name
from curvemix.terms.tree import Node
from curvemix.terms.units import likely_units
from curvemix.terms.weighting import Weights, read_weights, with_mean_one


def build_design(
    formula: str,
    data: Curves,
    *,
    needs: str | Sequence[str] = (),
    functional: bool = False,
    offset: str | None = None,
    trials: str | None = None,
    weights: Weights = None,
) -> Design:
    """Apply `formula` to `data`.

    A curve is left out, with one warning, if it has no observed response, or lacks a covariate
    that the formula or `needs` names. With `functional`, predictors may vary along curves, and
    a point that lacks one is left out too. `offset` and `trials` name columns of either kind.
    So is a curve whose `weights` are 0 or missing.
    """
    require_curves(data)
    covariates = list(data.covariates.columns)
    parsed, extras = _split_extras(parse(formula, data.variables, covariates), offset, trials)
    terms = [*parsed.fixed, *(term for bar in parsed.bars for term in bar.terms)]
    expressions = list(dict.fromkeys(expression for term in terms for expression in term))
    grouping = [*(name for bar in parsed.bars for name in bar.groups), *column_names(needs)]
    check_places(parsed.fixed, terms[len(parsed.fixed) :])
    integrated = [e for e in expressions if e.tree.is_call("ff")]
    expressions = [e for e in expressions if e not in integrated]
    varying = [e for e in expressions if functional and set(e.variables) & set(data.variables)]
    along = list(dict.fromkeys([*varying, *(e for channel in extras.values() for e in channel)]))
    data.check(
        [name for e in along for name in e.variables if name in data.variables or not e.code]
    )
    for expression in (*varying, *integrated):
        if leaked := set(expression.variables) & set(parsed.responses):
            raise FormulaError(f"The response {leaked.pop()!r} cannot also be a predictor.")
    expressions = [expression for expression in expressions if expression not in varying]
    names = [name for expression in expressions for name in expression.variables]
    names += [name for each in along for name in each.variables if name not in data.variables]
    names = list(dict.fromkeys([*names, *grouping]))
    require_covariates(data, names)
    if parsed.idle:
        warn(
            f"Subtracting {term_name(parsed.idle[0])!r} does nothing, because it is not among the "
            "terms before it. For a difference, write I(a - b).",
            FitWarning,
        )

    whole = {name: read_column(data, name) for name in names}
    given = read_weights(data, weights)
    read = list(dict.fromkeys(n for e in along for n in e.variables if n in data.variables))
    # Several responses may be observed at different times, so each counts on its own.
    counts = observed = np.zeros(data.n_curves, dtype=np.intp)
    for response in parsed.responses:
        data, own = data._for_fit([response, *read])
        counts += own
    if read and (counts < data.lengths).any():
        observed = data.observed_counts(parsed.responses)
    lacking = {}
    if given is not None:
        lacking = {"a weight of 0": given == 0, "a missing weight": np.isnan(given)}
    for name in dict.fromkeys(name for e in integrated for name in e.variables):
        if name not in data.variables:
            raise FormulaError(
                f"ff() needs a curve. {unknown_name('variable', name, data.variables)}"
            )
        data, own = data._for_fit([name])
        lacking[f"no values of {name!r}"] = own == 0
    rows, left_out = _usable_curves(data, observed, counts, whole, lacking)
    n_unpredictable = int((observed - counts)[rows].sum())
    if n_unpredictable:
        warn(
            f"Left out {n_unpredictable:,} observed points at which {' or '.join(map(repr, read))} "
            f"is missing, in {name_curves(data, rows[(observed > counts)[rows]])}.",
            DataWarning,
        )
    requests = {e: Request.of(e, data, rows, parsed.responses[0]) for e in integrated}
    if lagged := [own for own in requests.values() if own.lag and not own.zero_outside]:
        counts = _known_at_every_lag(lagged, data, rows, parsed.responses, read)
        if (early := rows[counts[rows] == 0]).size:
            left_out["no point at which every lag is recorded"] = early
        rows = rows[counts[rows] > 0]
        n_unpredictable = int((observed - counts)[rows].sum())
    columns = _used_columns(data, rows, whole, expressions)
    curves = [n for e in (*integrated, *varying) for n in e.variables if n in data.variables]
    constant = {e: all(t in parsed.constant for t in terms if e in t) for e in requests}
    integrals = {
        e: Integral.learn(own, data, rows, columns, curves, constant[e])
        for e, own in requests.items()
    }
    groupings = [own for own in (*(bar.groups for bar in parsed.bars), column_names(needs)) if own]
    if integrals:
        codes, usual = likely_units(data, rows, groupings), [*integrals.values()]
        concurrent = [n for e in varying for n in e.variables if n in data.variables]
        evidence = Evidence(data, rows, codes, parsed.responses, columns, concurrent, usual)
        for e, request in requests.items():
            crossed = [tuple(k for k in t if k not in varying) for t in parsed.fixed if e in t]
            with held_warnings():  # the whole design gives them again
                room = _room(crossed, columns, np.ones(len(rows), bool))
            integrals[e] = evidence.refined(request, integrals[e], constant[e], room)
    for integral in integrals.values():
        integral.warn_if_few()
    smoothed = any(e.tree.is_call("s") for e in expressions)
    units = np.array([Grouping.of(data, own, rows).codes for own in groupings if smoothed])
    coding, x = fit_coding(
        [parsed.fixed],
        columns | {UNITS: units},
        len(rows),
        lambda at: name_curves(data, rows[at]),
        "the fixed terms",
        {key: (integral, integral.scalars(data, rows)) for key, integral in integrals.items()},
        None if given is None else with_mean_one(given[rows]),
    )
    kinds = tuple(
        (ConstantTerm if set(term) in map(set, parsed.constant) else VaryingTerm)(
            term_name(term), coding.terms[term_name(term)]
        )
        for term in parsed.fixed
    )
    random = build_random_terms(parsed.bars, data, rows, columns)
    owners = [coding.channels(), *(term.channels() for term in random)]
    channels = tuple(dict.fromkeys(channel for owner in owners for channel in owner if channel))
    pointwise = Pointwise.learn(along, data, integrals)
    source, sources = pointwise.attach([*channels, *extras.values()], data)
    return Design(
        formula=formula,
        responses=parsed.responses,
        data=data,
        rows=rows,
        counts=counts[rows],
        left_out=left_out,
        columns=coding.columns,
        x=x,
        terms=coding.terms,
        categorical=frozenset(
            term_name(term)
            for term in parsed.fixed
            if any(coding.factors[expression].levels for expression in term)
        ),
        kinds=kinds,
        surfaces=find_surfaces(coding, data.time_name),
        random=random,
        n_unpredictable=n_unpredictable,
        _coding=coding,
        _channels=channels,
        _extras=extras,
        _pointwise=pointwise,
        _source=(source, sources),
        weight_name=weights if isinstance(weights, str) else "",
        _given_weights=given,
    )


def _room(terms: Sequence[Term], columns: Mapping[str, Column], counted: np.ndarray) -> int:
    """How many `counted` curves each of the terms has, also within the levels of its factors."""
    room = int(counted.sum()) // max(len(terms), 1)
    for term in terms:
        fitted = [fit_factor(key, columns, str) for key in term if not key.tree.is_call("ff")]
        if codes := [values[counted] for factor, values in fitted if factor.levels]:
            room = min(room, int(pd.DataFrame(np.transpose(codes)).value_counts().min()))
    return room


def _split_extras(
    parsed: Formula, offset: str | None, trials: str | None
) -> tuple[Formula, dict[str, Channel]]:
    """Take ``offset(...)`` out of the fixed terms, and list it with the columns given by option."""

    def column(name: str) -> Channel:
        (name,) = column_names(name)
        return (Expression.of(Node("column", name)),)

    offsets = [t for t in parsed.fixed if any(e.tree.is_call("offset") for e in t)]
    if any(len(term) > 1 for term in offsets):
        raise FormulaError("An offset has no coefficient, so it cannot be in an interaction.")
    fixed = tuple(term for term in parsed.fixed if term not in offsets)
    if not fixed:
        raise FormulaError("The formula has nothing but an offset. Add a term, or keep the 1.")
    offsets += [] if offset is None else [column(offset)]
    extras = {f"offset {position}": term for position, term in enumerate(offsets)}
    if trials is not None:
        extras["trials"] = column(trials)
    return replace(parsed, fixed=fixed), extras


def _usable_curves(
    data: Curves,
    observed: np.ndarray,
    counts: np.ndarray,
    columns: Mapping[str, Column],
    predictors: Mapping[str, np.ndarray],
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    lacking = {"no observed values": observed == 0, **predictors}
    lacking |= {f"missing covariate {name!r}": pd.isna(values) for name, values in columns.items()}
    lacking["no point with every functional predictor"] = counts == 0
    usable = np.ones(data.n_curves, dtype=bool)
    left_out = {}
    for reason, mask in lacking.items():
        if (mask & usable).any():
            left_out[reason] = np.flatnonzero(mask & usable)
            usable &= ~mask
    rows = np.flatnonzero(usable)
    reasons = "; ".join(
        f"{len(out)} with {reason} ({name_curves(data, out)})" for reason, out in left_out.items()
    )
    if not rows.size:
        raise DataError(
            f"No curves are left to fit: {reasons or 'the data hold none'}. Fill in the values, "
            "or remove the variable concerned from the model."
        )
    if left_out:
        lost = data.n_curves - len(rows)
        warn(f"Left out {lost} of {data.n_curves} curves: {reasons}.", DataWarning)
    return rows, left_out


def _known_at_every_lag(
    terms: Sequence[Request],
    data: Curves,
    rows: np.ndarray,
    responses: Sequence[str],
    read: Sequence[str],
) -> np.ndarray:
    """(curve,) counts of the usable points whose lags all fall within their predictors' records."""
    counts, lost = np.zeros(data.n_curves, np.intp), 0
    for response in responses:
        for part, t, values in data.blocks([response, *read], rows, check=False):
            seen = ~np.isnan(reduce(add, values))
            known = seen & np.all([term.knows(t) for term in terms], axis=0)
            counts[rows[part]] += known.sum(axis=1)
            lost += int(seen.sum() - known.sum())
    names = first_few(term.name for term in terms)
    remedy = "If the predictor is zero there, as events before a trial may be, add outside=0."
    if not counts.any():
        raise DataError(
            f"At every point, the lags of {names} reach outside the predictor's record. Shorten "
            f"them. {remedy}"
        )
    if lost:
        curves = np.count_nonzero(counts[rows] == 0)
        warn(
            f"Left out {lost:,} points{f', and so {curves:,} curves,' * bool(curves)} at which the "
            f"lags of {names} reach outside the predictor's record. {remedy}",
            DataWarning,
        )
    return counts


def _used_columns(
    data: Curves, rows: np.ndarray, whole: Mapping[str, Column], expressions: Sequence[Expression]
) -> dict[str, Column]:
    """The checked covariates of the terms, on the curves used."""

    def where(positions: np.ndarray) -> str:
        return name_curves(data, rows[positions])

    columns = {}
    for name in dict.fromkeys(name for expression in expressions for name in expression.variables):
        values = whole[name][rows]
        check_finite(name, values, where)
        columns[name] = without_gaps(values)
    for expression in expressions:
        if not declares_labels(expression.tree):
            # A stray word must not turn numbers into a factor.
            data.check([name for name in expression.variables if columns[name].dtype.kind == "O"])
    return columns
