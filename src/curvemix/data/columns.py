"""Bring tables and their columns to plain pandas, and say what is wrong with a column."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from curvemix.errors import DataError, unknown_name


def as_frame(table: Any, what: str = "The table") -> pd.DataFrame:
    """A pandas, polars or Arrow table, or a dict of columns, as a DataFrame with text names."""
    if isinstance(table, pd.Series):
        table = table.to_frame()
    elif isinstance(table, Mapping):
        table = _from_mapping(table, what)
    elif type(table).__module__.startswith("polars"):
        table = _from_polars(table)
    elif not isinstance(table, pd.DataFrame) and hasattr(table, "to_pandas"):
        table = table.to_pandas()
    if not isinstance(table, pd.DataFrame):
        raise DataError(
            f"{what} must be a pandas, polars or Arrow table, or a dict of columns, "
            f"not {type(table).__name__}."
        )
    named = [n for n in table.index.names if n is not None and n not in table.columns]
    if named:
        table = table.reset_index(level=named)
    if not table.index.is_unique:  # messages name rows by their index
        table = table.reset_index(drop=True)
    if not all(isinstance(name, str) for name in table.columns):
        table = table.set_axis([str(name) for name in table.columns], axis=1)
    if not table.columns.is_unique:
        twice = table.columns[table.columns.duplicated()][0]
        raise DataError(f"{what} has more than one column named {twice!r}. Rename or drop one.")
    return table


def _from_mapping(table: Mapping[Any, Any], what: str) -> pd.DataFrame:
    # A Series gives up its index, since columns are matched by position.
    columns = {k: v.array if isinstance(v, pd.Series) else v for k, v in table.items()}
    try:
        return pd.DataFrame(columns)
    except ValueError as error:
        raise DataError(f"{what} must have flat columns of one length: {error}.") from error


def _from_polars(table: Any) -> Any:
    import polars as pl

    if isinstance(table, pl.Series):
        table = table.to_frame()
    # Only an Enum has a level order of its own; a Categorical's is an accident of loading.
    table = table.lazy().with_columns(pl.col(pl.Categorical).cast(pl.String)).collect()
    try:
        return table.to_pandas()
    except ImportError:  # to_pandas needs pyarrow
        return pd.DataFrame(
            {
                column.name: pd.Categorical(column.to_list(), column.dtype.categories.to_list())
                if column.dtype == pl.Enum
                else column.to_list()
                for column in table
            }
        )


def as_names(names: str | Iterable[Any]) -> list[str]:
    """One name or several, as a list."""
    if isinstance(names, str) or not isinstance(names, Iterable):
        return [str(names)]
    return [str(name) for name in names]


def require_columns(frame: pd.DataFrame, names: Iterable[str]) -> None:
    for name in names:
        if name not in frame.columns:
            raise DataError(unknown_name("column", name, frame.columns))


def listing(noun: str, items: Any, limit: int = 5) -> str:
    """``rows 4, 17 and 3 more``, without formatting the items that are not shown."""
    shown = ", ".join(str(item) for item in items[:limit])
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return f"{noun}{'s' if len(items) > 1 else ''} {shown}{more}"


def rows_where(column: pd.Series, where: np.ndarray) -> str:
    return listing("row", column.index[where])


def is_number(column: pd.Series) -> bool:
    """Whether a plain column holds real numbers or booleans."""
    return column.dtype.kind in "biuf"


def to_float(column: pd.Series) -> np.ndarray:
    if isinstance(column.dtype, np.dtype):
        return column.to_numpy(dtype=np.float64)
    return column.to_numpy(dtype=np.float64, na_value=np.nan)


def plain(column: pd.Series) -> pd.Series:
    """The column as numpy numbers, booleans, a Categorical, or dates."""
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype) or dtype.kind in "mM":
        return column
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return column
    if isinstance(dtype, pd.ArrowDtype) and str(dtype).startswith("dictionary"):
        return column.array.__arrow_array__().to_pandas().set_axis(column.index).rename(column.name)
    if isinstance(dtype, pd.SparseDtype):
        return plain(column.sparse.to_dense())
    kind = types.infer_dtype(column, skipna=True)
    if kind == "boolean":
        return column.astype("boolean" if column.hasnans else bool)
    if kind == "integer" and not column.hasnans:
        return pd.to_numeric(column.astype(object)) if dtype.kind == "O" else column.astype(int)
    missing = column.isna().to_numpy()
    if kind in ("integer", "floating", "mixed-integer-float", "decimal") or missing.all():
        values = np.full(len(column), np.nan)
        values[~missing] = column[~missing].to_numpy(dtype=np.float64)
        return pd.Series(values, index=column.index, name=column.name)
    if kind in ("timedelta", "timedelta64"):
        return pd.to_timedelta(column)
    text = column if kind == "string" else column.map(str).where(~missing)
    codes, levels = pd.factorize(text, sort=True)
    labels = pd.Categorical.from_codes(codes, pd.Index(levels.to_numpy(dtype=object)))
    return pd.Series(labels, index=column.index, name=column.name)


def try_numbers(column: pd.Series) -> np.ndarray | str:
    """A plain column as float64, or the reason why it is not numeric. Refuses infinities."""
    if is_number(column):
        values = to_float(column)
    elif isinstance(column.dtype, pd.CategoricalDtype):
        levels = pd.Series(column.cat.categories.to_numpy(dtype=object))
        codes = column.cat.codes.to_numpy()
        values = np.append(to_float(pd.to_numeric(levels, errors="coerce")), np.nan)[codes]
        text = np.isnan(values) & (codes >= 0)
        if text.any():
            examples = ", ".join(repr(cell) for cell in column[text].unique()[:3])
            return (
                f"Column {column.name!r} has text where numbers are needed, in "
                f"{rows_where(column, text)} ({examples}). Correct those cells, or set them to NaN."
            )
    else:
        return f"Column {column.name!r} holds {column.dtype} values. Convert it to numbers."
    infinite = np.isinf(values)
    if infinite.any():
        raise DataError(
            f"Column {column.name!r} is infinite in {rows_where(column, infinite)}. "
            "Correct those cells, or set them to NaN."
        )
    return values


def numbers(column: pd.Series) -> np.ndarray:
    """A column that must be numeric, as float64."""
    values = try_numbers(plain(column))
    if isinstance(values, str):
        raise DataError(values)
    return values


def times(column: pd.Series) -> np.ndarray:
    """Finite float64 times. Durations become seconds."""
    column = plain(column)
    if column.dtype.kind == "M":
        raise DataError(
            f"The times in {column.name!r} are dates, which have no origin or unit. Give the time "
            "elapsed, such as (date - start) / pd.Timedelta(days=1)."
        )
    values = numbers(column.dt.total_seconds() if column.dtype.kind == "m" else column)
    missing = np.isnan(values)
    if missing.any():
        raise DataError(
            f"The times in {column.name!r} are missing in {rows_where(column, missing)}. "
            "Fill them in, or drop those rows."
        )
    return values


def covariate_table(frame: pd.DataFrame) -> pd.DataFrame:
    """Plain copies of the columns of a table with one row per curve."""
    arrays = {name: plain(column).array for name, column in frame.items()}
    return pd.DataFrame(arrays, index=pd.RangeIndex(len(frame)), copy=True)
