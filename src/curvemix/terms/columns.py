"""Covariate columns: checking them for a fit, and matching new ones to them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from curvemix.errors import DataError, FormulaError, OptionError, first_few, unknown_name

if TYPE_CHECKING:
    from curvemix.data import Curves

# A size limit. More columns usually mean an id taken for a factor.
MAX_COLUMNS = 500

Column = Any  # a one-dimensional numpy array or a pandas Categorical
Namer = Callable[[np.ndarray], str]  # positions -> "row 4, row 17"


def name_curves(data: Curves, rows: np.ndarray) -> str:
    """The labels of the first few of `rows`, and a count of the rest."""
    more = f" and {len(rows) - 5} more" if len(rows) > 5 else ""
    return ", ".join(data.labels(rows[:5])) + more


def require_covariates(data: Curves, names: Iterable[str]) -> None:
    """Refuse a name that is not a covariate of `data`."""
    known = list(data.covariates.columns)
    for name in names:
        if name in data.variables:
            data.check([name])
            raise FormulaError(
                f"{name!r} varies within curves, but a covariate with one value per curve is "
                "needed here. Use concurrent for a functional predictor, summarise it per curve, "
                "or check the columns given as curve=."
            )
        if name in known:
            continue
        # Curves from arrays or wide tables have a time that the user never named.
        like_time = name.lower() in {"t", "time"} - {column.lower() for column in known}
        if name == data.time_name or like_time:
            raise FormulaError(
                f"{name!r} is the curves' time, and every coefficient already varies with time. "
                f"Leave it out: 'y ~ group' is the model 'group * {name}', with a curve in place "
                "of a line. For an effect that does not vary, write const(group)."
            )
        raise FormulaError(_unknown_column(name, known))


def _unknown_column(name: str, known: Sequence[str]) -> str:
    if name == ".":
        return f"Write out the terms in place of '.'. The covariates are: {first_few(known, 30)}."
    if not known:
        return f"Unknown column {name!r}. These curves have no covariates; give them some."
    hint = ""
    if any(not str(column).replace(".", "_").isidentifier() for column in known):
        hint = " Put backticks around a name with spaces or symbols."
    return unknown_name("column", name, known) + hint


def read_column(data: Curves, name: str) -> Column:
    values = data.covariates[name]
    return values.array if isinstance(values.dtype, pd.CategoricalDtype) else values.to_numpy()


def without_gaps(values: Column) -> Column:
    """A column whose missing values are gone, in its plain type: logicals were held as objects."""
    if isinstance(values, np.ndarray) and values.dtype.kind == "O":
        return values.astype(bool) if isinstance(values[0], bool) else as_factor(values)
    return values


def as_factor(values: Column) -> pd.Categorical:
    """A Categorical without unused levels: in its own order if it has one, else sorted."""
    factor = values if isinstance(values, pd.Categorical) else pd.Categorical(values)
    used = np.bincount(factor.codes.astype(np.intp) + 1, minlength=len(factor.categories) + 1)
    return factor if used[1:].all() else factor.remove_unused_categories()


def match_levels(values: Column, levels: Sequence[Hashable]) -> np.ndarray:
    """Position of each value among `levels`, or -1. 1, 1.0, True and "1" match each other."""
    codes, distinct = pd.factorize(values)
    exact = {level: position for position, level in enumerate(levels)}
    found = [exact.get(value, -1) for value in distinct.tolist()]
    if -1 in found:
        spelt = {spell(level): position for level, position in exact.items()}
        found = [
            spelt.get(spell(value), -1) if position < 0 else position
            for value, position in zip(distinct.tolist(), found, strict=True)
        ]
    return np.array([*found, -1], dtype=np.intp)[codes]


def spell(value: object) -> str:
    """A value as text, with R's and Python's logicals alike, and no decimals on a whole number."""
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    return text.title() if text in ("TRUE", "FALSE") else text


def known_levels(name: str, values: Column, levels: Sequence[Hashable], where: Namer) -> np.ndarray:
    """As `match_levels`, refusing a value that is not among the levels."""
    codes = match_levels(values, levels)
    if (codes < 0).any():
        raise unknown_level(name, values, levels, where)
    return codes


def unknown_level(name: str, values: Column, levels: Sequence[Hashable], where: Namer) -> DataError:
    unseen = np.flatnonzero(match_levels(values, levels) < 0)
    labels = pd.unique(np.asarray(values, dtype=object)[unseen])
    return DataError(
        f"{name!r} has a level that the model does not know, in {where(unseen)}: "
        f"{first_few(map(repr, labels))}. Use one of: {first_few(map(repr, levels), 30)}."
    )


def check_finite(name: str, values: Column, where: Namer) -> None:
    if isinstance(values, np.ndarray) and values.dtype.kind == "f" and np.isinf(values).any():
        raise DataError(
            f"The covariate {name!r} is infinite in {where(np.flatnonzero(np.isinf(values)))}. "
            "Correct the values, or set them to NaN to leave those curves out."
        )


def conform(name: str, values: Column, fitted: Column, where: Namer) -> Column:
    """Give new `values` the type that the column had in the fit."""
    missing = np.flatnonzero(pd.isna(values))
    if missing.size:
        raise DataError(f"{name!r} is missing in {where(missing)}. Give it a value.")
    if isinstance(fitted, pd.Categorical):
        used = as_factor(fitted)
        codes = known_levels(name, values, used.categories.tolist(), where)
        return pd.Categorical.from_codes(codes, dtype=used.dtype).set_categories(fitted.categories)
    if fitted.dtype.kind not in "biuf":
        return values
    if fitted.dtype.kind == "b":
        return known_levels(name, values, [False, True], where).astype(bool)
    numbers = np.asarray(values)
    if numbers.dtype.kind not in "biuf":
        numbers = pd.to_numeric(numbers.astype(object), errors="coerce")
        text = np.flatnonzero(pd.isna(numbers))
        if text.size:
            raise DataError(
                f"{name!r} was a number in the fit, but is {values[text[0]]!r} in {where(text)}. "
                "Give it a number."
            )
    check_finite(name, numbers, where)
    return numbers


@dataclass(frozen=True, eq=False)
class Grouping:
    """The distinct combinations of some label columns, in order of first appearance."""

    names: tuple[str, ...]
    codes: np.ndarray
    labels: tuple[np.ndarray, ...]  # for each column, its label in each group

    @classmethod
    def of(cls, data: Curves, names: Sequence[str], rows: np.ndarray) -> Grouping:
        columns = [read_column(data, name)[rows] for name in names]
        codes = np.zeros(len(rows), dtype=np.intp)
        for name, column in zip(names, columns, strict=True):
            own, distinct = pd.factorize(column)
            if (own < 0).any():
                raise DataError(
                    f"The grouping column {name!r} is missing in "
                    f"{name_curves(data, rows[own < 0])}. Fill it in, or remove those curves."
                )
            check_finite(name, column, lambda positions: name_curves(data, rows[positions]))
            codes = pd.factorize(codes * len(distinct) + own)[0]
        first = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
        return cls(tuple(names), codes, tuple(np.asarray(column[first]) for column in columns))

    def levels(self) -> np.ndarray:
        if len(self.labels) == 1:
            return self.labels[0]
        parts = [map(spell, labels.tolist()) for labels in self.labels]
        return np.array([":".join(group) for group in zip(*parts, strict=True)], dtype=object)

    def match(self, new: Curves) -> np.ndarray:
        """The group of each new curve, or -1 where it is unknown or not given."""
        if any(name not in new.covariates for name in self.names):
            return np.full(new.n_curves, -1, dtype=np.intp)
        old_keys, new_keys = [], []
        for name, labels in zip(self.names, self.labels, strict=True):
            codes, distinct = pd.factorize(pd.Index(labels))
            old_keys.append(codes)
            new_keys.append(match_levels(read_column(new, name), distinct.tolist()))
        return pd.MultiIndex.from_arrays(old_keys).get_indexer(pd.MultiIndex.from_arrays(new_keys))


def column_names(names: object) -> list[str]:
    listed: list[Any] = list(names) if isinstance(names, list | tuple) else [names]
    if not all(isinstance(name, str) for name in listed):
        raise OptionError(
            f"Give a column's name or a list of names, not this {type(names).__name__}."
        )
    return listed
