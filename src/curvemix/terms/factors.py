"""One factor of a formula: evaluating it, and remembering how it was coded."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from curvemix.errors import DataError, FormulaError, first_few, unknown_name
from curvemix.terms.columns import Column, Namer, as_factor, known_levels, unknown_column
from curvemix.terms.syntax import Expression

MAX_LEVELS = 200
_BUILTINS = ("abs", "bool", "float", "int", "len", "list", "max", "min", "range", "round", "str")


@dataclass(frozen=True, eq=False)
class Block:
    """The columns of a factor. For labels, `table` has one row per level."""

    names: tuple[str, ...]
    table: np.ndarray | None = None
    first: int = 0  # numeric columns before this one are dropped
    baseline: str | None = None  # the name that a reference level's column would have had


@dataclass(frozen=True, eq=False)
class Factor:
    """A fitted factor. `reduced` is its coding beside an intercept, if it spans one."""

    expression: Expression
    full: Block
    reduced: Block | None = None
    levels: tuple[Any, ...] | None = None
    state: dict[str, Any] = field(default_factory=dict)
    reusable: bool = True

    def values(self, columns: Mapping[str, Column], where: Namer) -> np.ndarray:
        """Level codes (n,), or numbers (n, k), under the stored coding."""
        name = self.expression.name
        raw = _evaluate(self.expression, columns, self.state)
        if self.levels is not None:
            labels = raw.values if isinstance(raw, _Labels) else raw
            return known_levels(name, labels, self.levels, where)
        return _numbers(self.expression, raw, columns, where)[0]


@dataclass(frozen=True)
class _Labels:
    """What ``C()`` gives. Unlike formulaic's own, it leaves the coding to us."""

    values: Column
    contrasts: Any = None
    levels: Any = None


def _mark_labels(data: Any, contrasts: Any = None, *, levels: Any = None) -> _Labels:
    return _Labels(_plain(data), contrasts, levels)


def _plain(values: Any) -> Any:
    if isinstance(values, pd.Series):
        return values.array if isinstance(values.dtype, pd.CategoricalDtype) else values.to_numpy()
    return values


def _functions() -> dict[str, Any]:
    from formulaic.transforms import TRANSFORMS

    # Lagging and hashing have no meaning for a table with one row per curve.
    usable = {name: item for name, item in TRANSFORMS.items() if name not in ("lag", "hashed")}
    python = {name: getattr(builtins, name) for name in _BUILTINS}
    return {**python, "sqrt": np.sqrt, "offset": np.asarray, **usable, "C": _mark_labels}


def check_names(expression: Expression, covariates: Sequence[str]) -> None:
    """Refuse code that uses a name which is neither a column nor a transform."""
    if expression.code is None:
        return
    functions = _functions()
    nodes = list(ast.walk(ast.parse(expression.code, mode="eval")))
    called = [node.func for node in nodes if isinstance(node, ast.Call)]
    for node in nodes:
        if not isinstance(node, ast.Name) or node.id in functions | dict(expression.aliases):
            continue
        if node in called:
            raise FormulaError(unknown_name("function", node.id, sorted(functions)))
        raise FormulaError(f"In {expression.name}: {unknown_column(node.id, covariates)}")
    if not expression.aliases:
        raise FormulaError(f"The term {expression.name} uses no covariate. Remove it.")


def _evaluate(expression: Expression, columns: Mapping[str, Column], state: dict[str, Any]) -> Any:
    if expression.code is None:
        return columns[expression.name]
    from formulaic.utils.stateful_transforms import stateful_eval

    scope = _functions()
    for alias, name in expression.aliases:
        values = columns[name]
        if values.dtype.kind in "iuf":
            # Wide types keep powers from overflowing; levels keep their spelling.
            as_labels = values.dtype.kind != "f" and expression.code.startswith("C(")
            values = values.astype(np.int64 if as_labels else np.float64)
        scope[alias] = pd.Series(values)
    try:
        with np.errstate(all="ignore"):  # non-finite results are reported by curve
            return _plain(stateful_eval(expression.code, scope, None, state, None))
    except Exception as error:
        text = [name for name in expression.variables if isinstance(columns[name], pd.Categorical)]
        note = f" Note that {text[0]!r} holds labels, not numbers." if text else ""
        raise FormulaError(f"Cannot evaluate {expression.name}: {error}.{note}") from error


def _numbers(
    expression: Expression, raw: Any, columns: Mapping[str, Column], where: Namer
) -> tuple[np.ndarray, tuple[str, ...]]:
    """A numeric result as an (n, k) array, with its column names."""
    name, fields = expression.name, None
    if isinstance(raw, dict):
        fields = [key for key in raw if not str(key).startswith("__")]
        values = np.column_stack([raw[key] for key in fields])
    else:
        values = np.asarray(getattr(raw, "__wrapped__", raw))
        if values.ndim == 2:
            metadata = getattr(raw, "__formulaic_metadata__", None)
            fields = list(getattr(metadata, "column_names", None) or range(values.shape[1]))
    if values.dtype.kind not in "biuf":
        raise FormulaError(
            f"{name} has type {values.dtype}, which is neither numbers nor labels. Convert it to "
            f"numbers, or write C({name}) for a factor."
        )
    n = len(columns[expression.variables[0]])
    if values.ndim not in (1, 2) or len(values) != n or not values.size:
        raise FormulaError(f"{name} does not give one value per curve. Change or remove the term.")
    values = values.astype(np.float64, copy=False).reshape(n, -1)
    if not np.isfinite(values).all():
        bad = np.flatnonzero(~np.isfinite(values).all(axis=1))
        source = expression.variables[0]
        raise DataError(
            f"{name} is not finite in {where(bad)} (the first has {source} = "
            f"{columns[source][bad[0]]}). Change the transform, or remove those curves."
        )
    return values, (name,) if fields is None else tuple(f"{name}[{key}]" for key in fields)


def fit_factor(
    expression: Expression, columns: Mapping[str, Column], where: Namer
) -> tuple[Factor, np.ndarray]:
    """Learn a factor's coding from the fitted curves, and give its values there."""
    state: dict[str, Any] = {}
    raw = _evaluate(expression, columns, state)
    if isinstance(raw, pd.Categorical) or (isinstance(raw, np.ndarray) and raw.dtype.kind in "OU"):
        raw = _Labels(raw)
    if isinstance(raw, _Labels):
        if np.shape(raw.values) != (len(columns[expression.variables[0]]),):
            raise FormulaError(f"{expression.name} does not give one label per curve. Change it.")
        levels, values = _levels(expression.name, raw, where)
        full, reduced = _contrasts(expression.name, levels, raw.contrasts)
        factor = Factor(expression, full, reduced, levels, state)
    else:
        values, names = _numbers(expression, raw, columns, where)
        spans = getattr(getattr(raw, "__formulaic_metadata__", None), "spans_intercept", False)
        beside_intercept = Block(names[1:], first=1) if spans else None
        factor = Factor(expression, Block(names), beside_intercept, None, state)
    if expression.code is not None and not _acts_curve_by_curve(factor, columns, values):
        factor = replace(factor, reusable=False)
    return factor, values


def _acts_curve_by_curve(factor: Factor, columns: Mapping[str, Column], values: np.ndarray) -> bool:
    """Whether a curve on its own gets the same value: ``I(age - age.mean())`` does not."""
    leading = values.reshape(len(values), -1)[:, 0]
    for row in (leading.argmin(), leading.argmax()):
        alone = {name: columns[name][row : row + 1] for name in factor.expression.variables}
        try:
            again = factor.values(alone, str)[0]
        except (DataError, FormulaError):
            return False
        if np.abs(again - values[row]).max() > 1e-9 * np.abs(values).max():
            return False
    return True


def _levels(name: str, raw: _Labels, where: Namer) -> tuple[tuple[Any, ...], np.ndarray]:
    if raw.levels is None:
        factor = as_factor(raw.values)
    else:
        if not isinstance(raw.levels, list | tuple | range) or pd.Index(raw.levels).has_duplicates:
            raise FormulaError(f"In {name}, levels= must be a list that names each level once.")
        codes = known_levels(name, raw.values, raw.levels, where)
        factor = as_factor(pd.Categorical.from_codes(codes, list(raw.levels)))
    if (factor.codes < 0).any():
        raise DataError(
            f"{name} gives no level in {where(np.flatnonzero(factor.codes < 0))}. "
            "Change the transform, or remove those curves."
        )
    if len(factor.categories) > MAX_LEVELS:
        raise FormulaError(
            f"The factor {name!r} has {len(factor.categories)} levels; the limit is {MAX_LEVELS}. "
            f"If it identifies participants, use (1 | {name}) in fmm, or cluster= in fosr."
        )
    levels = tuple(factor.categories.tolist())
    if len(levels) == 1:
        raise FormulaError(
            f"The factor {name!r} has one level ({levels[0]!r}) in the curves used, so it is "
            "aliased with the intercept. Remove it from the formula."
        )
    return levels, factor.codes


def _contrasts(name: str, levels: tuple[Any, ...], contrasts: Any) -> tuple[Block, Block]:
    """The full and the reduced coding of a factor, under formulaic's column names."""
    if contrasts is None:
        identity = np.eye(len(levels))
        treated = [f"{name}[T.{level}]" for level in levels]
        return (
            Block(tuple(f"{name}[{level}]" for level in levels), identity),
            Block(tuple(treated[1:]), identity[:, 1:], baseline=treated[0]),
        )
    from formulaic.transforms.contrasts import Contrasts, CustomContrasts

    def block(reduced: bool) -> Block:
        form = contrasts.get_factor_format(list(levels), reduced_rank=reduced)
        table = contrasts.get_coding_matrix(list(levels), reduced_rank=reduced)
        names = tuple(form.format(name=name, field=key) for key in table.columns)
        return Block(names, table.to_numpy(dtype=np.float64))

    try:
        if isinstance(contrasts, type):
            contrasts = contrasts()
        if not isinstance(contrasts, Contrasts):
            contrasts = CustomContrasts(contrasts)
        return block(False), block(True)
    except Exception as error:
        raise FormulaError(
            f"Cannot code {name}: {error} Its levels are {first_few(map(repr, levels), 30)}."
        ) from error
