"""The design of a model: which curves it uses, and their fixed and random columns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from curvemix.data import Curves
from curvemix.design.coding import Coding, fit_coding
from curvemix.design.columns import (
    Column,
    Grouping,
    as_factor,
    check_finite,
    name_curves,
    read_column,
    require_covariates,
)
from curvemix.design.contrasts import contrast_vector
from curvemix.design.factors import check_names
from curvemix.design.random_terms import RandomTerm, build_random_terms
from curvemix.design.syntax import Expression, parse, term_name
from curvemix.errors import DataError, DataWarning, OptionError, warn


@dataclass(frozen=True, eq=False)
class Design:
    """A formula applied to curves.

    Attributes:
        formula: The formula as given.
        responses: The functional variables on its left side.
        data: The curves as given, with those left out.
        rows: (n_used,) indices of the curves used.
        counts: (n_used,) observed points of each, summed over the responses.
        left_out: Indices of the other curves, each under the first reason that applies.
        columns: Names of the columns of `x`.
        x: (n_used, p) fixed design, uncentred and read-only.
        terms: The positions of each term's columns.
        categorical: The terms that involve a factor.
        constant: (p,) whether a column's coefficient is held constant over time.
        random: One record for each grouping factor.
    """

    formula: str
    responses: tuple[str, ...]
    data: Curves = field(repr=False)
    rows: np.ndarray = field(repr=False)
    counts: np.ndarray = field(repr=False)
    left_out: dict[str, np.ndarray] = field(repr=False)
    columns: tuple[str, ...]
    x: np.ndarray = field(repr=False)
    terms: dict[str, tuple[int, ...]] = field(repr=False)
    categorical: frozenset[str] = field(repr=False)
    constant: np.ndarray = field(repr=False)
    random: tuple[RandomTerm, ...]
    _coding: Coding = field(repr=False)

    @property
    def margins(self) -> tuple[tuple[int, ...], ...]:
        """For each column, those that leak into it when a numeric covariate's origin moves."""
        return self._coding.margins()

    def encode(self, new: Curves) -> np.ndarray:
        """The (n_new, p) fixed design of new curves, with the fit's levels and transforms."""
        _require_curves(new)
        return self._coding.encode(new)

    def encode_row(self, values: Mapping[str, Any]) -> np.ndarray:
        """The (p,) design row at `values`, averaged over the fitted curves' other covariates."""
        if not isinstance(values, Mapping):
            raise OptionError(f"Give a dict such as {{'group': 'b'}}, not {values!r}.")
        return self._coding.average_row(values, len(self.rows))

    def contrast_vector(self, expression: str | Mapping[str, float]) -> np.ndarray:
        """The (p,) weights of ``"group[T.b] - group[T.c]"``, or of a dict of weights.

        A factor's first level, such as ``group[T.a]``, counts as zero.
        """
        return contrast_vector(expression, self.columns, self._coding.baselines())


def build_design(formula: str, data: Curves, *, needs: str | Sequence[str] = ()) -> Design:
    """Apply `formula` to `data`.

    A curve is left out, with one warning, if it has no observed response, or lacks a covariate
    that the formula or `needs` names.
    """
    _require_curves(data)
    covariates = list(data.covariates.columns)
    parsed = parse(formula, data.variables, covariates)
    terms = [*parsed.fixed, *(term for bar in parsed.bars for term in bar.terms)]
    expressions = list(dict.fromkeys(expression for term in terms for expression in term))
    names = list(dict.fromkeys([*parsed.variables, *_names(needs)]))
    require_covariates(data, names)
    for expression in expressions:
        check_names(expression, covariates)

    whole = {name: read_column(data, name) for name in names}
    # Channels may be observed at different times, so each counts on its own.
    counts = np.sum([data.observed_counts([name]) for name in parsed.responses], axis=0)
    rows, left_out = _usable_curves(data, counts, whole)
    columns = _used_columns(data, rows, whole, expressions)
    coding, x = fit_coding(
        parsed.fixed, columns, len(rows), lambda at: name_curves(data, rows[at]), "the fixed terms"
    )
    constant = np.zeros(x.shape[1], dtype=bool)
    for term in parsed.fixed:
        constant[list(coding.terms[term_name(term)])] = set(term) in map(set, parsed.constant)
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
        constant=constant,
        random=build_random_terms(parsed.bars, data, rows, columns),
        _coding=coding,
    )


def group_codes(design: Design, name: str | Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The group of each used curve, and the groups' labels in order of first appearance.

    Several columns are crossed, with labels such as ``"a:1"``.
    """
    names = _names(name)
    if not names:
        raise OptionError("Name at least one grouping column.")
    require_covariates(design.data, names)
    grouping = Grouping.of(design.data, names, design.rows)
    return grouping.codes, grouping.levels()


def _names(names: object) -> list[str]:
    listed: list[Any] = list(names) if isinstance(names, list | tuple) else [names]
    if not all(isinstance(name, str) for name in listed):
        raise OptionError(
            f"Give a column's name or a list of names, not this {type(names).__name__}."
        )
    return listed


def _require_curves(data: object) -> None:
    if not isinstance(data, Curves):
        raise DataError(
            f"The data must be Curves, not {type(data).__name__}. Make them with "
            "Curves.from_long, Curves.from_wide or Curves.from_arrays."
        )


def _usable_curves(
    data: Curves, counts: np.ndarray, columns: Mapping[str, Column]
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    lacking = {"no observed values": counts == 0}
    lacking |= {f"missing covariate {name!r}": pd.isna(values) for name, values in columns.items()}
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
        if values.dtype.kind == "O" and not isinstance(values, pd.Categorical):
            # Booleans that had missing values are held as objects.
            values = values.astype(bool) if isinstance(values[0], bool) else values
        columns[name] = as_factor(values) if values.dtype.kind == "O" else values
    for expression in expressions:
        if not (expression.code or "").startswith("C("):
            # A stray word must not turn numbers into a factor.
            data.check([name for name in expression.variables if columns[name].dtype.kind == "O"])
    return columns
