"""The design of a model whose response is a covariate, and whose predictors include curves."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from curvemix.data import Curves
from curvemix.errors import DataError, FormulaError, held_warnings, unknown_name
from curvemix.terms.build import _room, _split_extras, _usable_curves, _used_columns
from curvemix.terms.coding import fit_coding
from curvemix.terms.columns import (
    Column,
    check_finite,
    column_names,
    conform,
    name_curves,
    read_column,
    require_covariates,
    without_gaps,
)
from curvemix.terms.design import Design, Extras, require_curves
from curvemix.terms.factors import Factor, fit_factor
from curvemix.terms.integrals import Integral
from curvemix.terms.kinds import ConstantTerm
from curvemix.terms.pointwise import Pointwise
from curvemix.terms.surfaces import Surface, check_places, find_surfaces
from curvemix.terms.syntax import Expression, Formula, Term, parse, term_name
from curvemix.terms.tree import Node, tokens


@dataclass(frozen=True, eq=False)
class Predictor:
    """A curve predictor, with what its integrals must be told apart from."""

    variable: str
    data: Curves
    rows: np.ndarray
    covariates: np.ndarray
    """(n_used, q) columns of the scalar terms, with an intercept."""
    columns: Mapping[str, Column]
    """The covariates that those terms read."""
    curves: Sequence[str]
    """All the model's curve predictors."""
    room: int
    """How many functions the curves can afford it."""


@dataclass(frozen=True, eq=False)
class OutcomeDesign:
    """An outcome, and a `Design` whose `responses` are any curve predictors, or the outcome."""

    design: Design
    outcome: str
    values: Column
    """(n_used,)"""
    integrals: dict[str, Integral]
    _extras: dict[str, Factor]
    _read: dict[str, Column]

    def integral(self, surface: Surface) -> Integral | None:
        """The predictor whose coefficient this is; None for ``s()``."""
        return None if surface.kind == "s" else self.integrals[surface.variable]

    def extras(self, new: Curves | None = None, trials: bool = True) -> Extras:
        """The offset and trials of the curves used, or of new ones."""
        factors = {name: own for name, own in self._extras.items() if trials or name != "trials"}
        columns, where = self._read, partial(name_curves, new or self.design.data)
        if new is not None:
            names = [name for own in factors.values() for name in own.expression.variables]
            require_covariates(new, names)
            columns = {n: conform(n, read_column(new, n), self._read[n], where) for n in names}
        values = {name: own.values(columns, where)[:, 0] for name, own in factors.items()}
        count = values.pop("trials", None)
        return Extras(np.sum(list(values.values()), axis=0) if values else None, count)


def outcome_of(formula: object, data: Curves) -> str | None:
    """The covariate on a formula's left, if that is what it has."""
    words = [token.text for token in tokens(formula)] if isinstance(formula, str) else []
    left = str(formula).partition("~")[0].strip()
    name = words[0].strip("`") if words[1:2] == ["~"] else left
    return name if name in data.covariates.columns else None


def build_outcome_design(
    formula: str,
    data: Curves,
    learn: Callable[[Predictor], Integral],
    *,
    needs: str | Sequence[str] = (),
    offset: str | None = None,
    trials: str | None = None,
) -> OutcomeDesign:
    """Apply `formula` to `data`. `learn` chooses the functions of each curve predictor."""
    require_curves(data)
    outcome, parsed = parse_outcome(formula, data)
    parsed, extras = _split_extras(parsed, offset, trials)
    terms = [tuple(_integrated(key, data) for key in term) for term in parsed.fixed]
    check_places(terms, ())
    keys = list(dict.fromkeys(key for term in terms for key in term))
    curves = [key for key in keys if key.tree.is_call("ff")]
    scalars = [key for key in keys if key not in curves] + [key for (key,) in extras.values()]
    names = [outcome, *(name for key in scalars for name in key.variables), *column_names(needs)]
    require_covariates(data, names)
    counts = {}
    for key in curves:
        data, counts[key.name] = data._for_fit([key.name])
    whole = {name: read_column(data, name) for name in names}
    total = np.sum([*counts.values()], axis=0) if curves else np.ones(len(data), np.intp)
    lacking = {f"no values of {name!r}": own == 0 for name, own in counts.items()}
    rows, left_out = _usable_curves(data, total, total, whole, lacking)
    columns = _used_columns(data, rows, whole, scalars)

    def where(at: np.ndarray) -> str:
        return name_curves(data, rows[at])

    check_finite(outcome, whole[outcome][rows], where)
    plain = [(), *(_straight(term) for term in terms if term and not set(term) & set(curves))]
    plain = list(dict.fromkeys(plain))
    with held_warnings():  # the whole design gives them again
        covariates = fit_coding([plain], columns, len(rows), where, "the covariates")[1]
        counted = _separate_outcomes(data.covariates.iloc[rows], outcome, column_names(needs))
        # Two outcomes for each function.
        room = _room([term for term in terms if set(term) & set(curves)], columns, counted) // 2
    integrals = {
        key: learn(Predictor(key.name, data, rows, covariates, columns, [*counts], room))
        for key in curves
    }
    given = {key: (own, own.scalars(data, rows)) for key, own in integrals.items()}
    coding, x = fit_coding([terms], columns, len(rows), where, "the terms", given)
    design = Design(
        formula=formula,
        responses=tuple(counts) or (outcome,),
        data=data,
        rows=rows,
        counts=total[rows],
        left_out=left_out,
        columns=coding.columns,
        x=x,
        terms=coding.terms,
        categorical=frozenset(
            term_name(term) for term in terms if any(coding.factors[key].levels for key in term)
        ),
        kinds=tuple(ConstantTerm(name, own) for name, own in coding.terms.items()),
        surfaces=find_surfaces(coding, data.time_name),
        random=(),
        n_unpredictable=0,
        _coding=coding,
        _channels=(),
        _extras={},
        _pointwise=Pointwise({}, {}),
        _source=(data, []),
    )
    factors = {name: fit_factor(key, columns, where, True)[0] for name, (key,) in extras.items()}
    if labels := [own.expression.name for own in factors.values() if own.levels]:
        raise DataError(f"{labels[0]!r} holds labels, and an offset or trials must be numbers.")
    named = {key.name: own for key, own in integrals.items()}
    values = without_gaps(whole[outcome][rows])
    return OutcomeDesign(design, outcome, values, named, factors, columns)


def parse_outcome(formula: str, data: Curves) -> tuple[str, Formula]:
    """The covariate on the left, and the terms."""
    covariates = list(data.covariates.columns)
    if (outcome := outcome_of(formula, data)) is None:
        left = str(formula).partition("~")[0].strip()
        if left in data.variables:
            data.check([left])
            raise FormulaError(
                f"The outcome {left!r} varies within curves, and sofr needs one value for each. "
                "For a response that is a curve, use fosr with ff(), or concurrent."
            )
        raise FormulaError(
            "Write the formula as 'outcome ~ curve + covariates', with one column on the left; "
            "make a transformed outcome with Curves.assign. "
            f"{unknown_name('outcome', left, covariates)}"
        )
    covariates.remove(outcome)
    parsed = parse(formula, [outcome, *data.variables], covariates)
    if parsed.bars:
        raise FormulaError(f"sofr has no random terms. Give cluster={parsed.bars[0].groups[0]!r}.")
    if outcome in parsed.variables:
        raise FormulaError(f"The outcome {outcome!r} cannot also be a predictor.")
    return outcome, parsed


def _integrated(key: Expression, data: Curves) -> Expression:
    """A curve's name stands for its integral."""
    read = [name for name in key.variables if name in data.variables]
    if key.tree.is_call("ff") or (read and key.code):
        raise FormulaError(
            f"sofr takes a curve by its name alone, and not as {key.name}. Set the splines with "
            "basis=, and make a transformed curve with Curves.assign."
        )
    tree = Node("call", "ff", (key.tree,))
    return replace(key, code=str(tree), tree=tree) if read else key


def _straight(term: Term) -> Term:
    return tuple(Expression.of(k.tree.arguments[0]) if k.tree.is_call("s") else k for k in term)


def _separate_outcomes(table: pd.DataFrame, outcome: str, units: list[str]) -> np.ndarray:
    """Mask of the curves; or of each unit's first, if the outcome belongs to whole units."""
    if units and table.duplicated(units).equals(repeated := table.duplicated([*units, outcome])):
        return ~repeated.to_numpy()
    return np.ones(len(table), bool)
