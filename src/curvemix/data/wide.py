"""Read a table with one row per curve."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from curvemix.data import columns
from curvemix.data.arrays import numeric_array, read_arrays
from curvemix.data.storage import Contents
from curvemix.errors import DataError, unknown_name

NUMBER = r"-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?"
SEPARATORS = "._ "
# Fewer numbered columns than this, such as x1 and x2, are not taken for curves unasked.
FEWEST_TIMES = 4


class Found(NamedTuple):
    """One variable's columns, its (curve, time) values, and the times in the columns' names."""

    names: list[str]
    values: np.ndarray
    times: np.ndarray | None


def read_wide(table: Any, variables: Any, grid: Any) -> Contents:
    frame = columns.as_frame(table)
    if len(frame) == 0:
        raise DataError("The table has no rows, so there are no curves to read.")
    found = {name: _find(frame, source) for name, source in _sources(frame, variables).items()}
    arrays = {name: item.values for name, item in found.items()}
    suffixes = [item.times for item in found.values() if item.times is not None]
    if grid is None and suffixes:
        grid = suffixes[0]
        if len(suffixes) == len(found) and any(not np.array_equal(grid, s) for s in suffixes):
            grid = np.unique(np.concatenate(suffixes))
            for (name, item), times in zip(found.items(), suffixes, strict=True):
                arrays[name] = np.full((len(frame), len(grid)), np.nan)
                arrays[name][:, np.searchsorted(grid, times)] = item.values
    used = [name for item in found.values() for name in item.names]
    return read_arrays(arrays, grid, frame.drop(columns=used))


def numbered_stems(names: list[str]) -> dict[str, list[str]]:
    """The stems that look like variables, each with its columns."""
    counts = Counter(re.sub(f"[{SEPARATORS}]?{NUMBER}$", "", name) for name in names)
    stems = {stem: _numbered(names, stem)[0] for stem, n in counts.items() if n >= FEWEST_TIMES}
    return {stem: found for stem, found in stems.items() if found}


def suffix_times(names: list[str]) -> np.ndarray | None:
    """The numbers that follow a stem shared by all the names, if there is one."""
    return _split(names)[1]


def array_columns(frame: pd.DataFrame) -> list[str]:
    return [name for name, column in frame.items() if _holds_arrays(column)]


def _sources(frame: pd.DataFrame, variables: Any) -> dict[str, str | list[str]]:
    """Each variable's name, with its stem or its list of columns."""
    if isinstance(variables, Mapping):
        return {
            str(name): source if isinstance(source, str) else columns.as_names(source)
            for name, source in variables.items()
        }
    names = columns.as_names(variables)
    if not names:
        raise DataError("No columns were named. Give a stem, as 'y' for y_1, y_2, ..., or a list.")
    scalar = (name in frame.columns and not _holds_arrays(frame[name]) for name in names)
    if len(names) > 1 and any(scalar):
        return {_split(names)[0] or "y": names}
    return {name.rstrip(SEPARATORS) or "y": name for name in names}


def _find(frame: pd.DataFrame, source: str | list[str]) -> Found:
    if isinstance(source, list):
        columns.require_columns(frame, source)
        return Found(source, _matrix(frame, source), _split(source)[1])
    if source in frame.columns and _holds_arrays(frame[source]):
        return Found([source], _stack(frame[source]), None)
    names, times = _numbered(list(frame.columns), source)
    if not names:
        stems = dict.fromkeys(stem for name in frame.columns if (stem := _split([name])[0]))
        hint = unknown_name("stem", source, stems) if stems else "List the curves' columns."
        raise DataError(
            f"No columns are named like {source}_1, {source}.2 or {source}3. {hint} "
            "For a table with one row per point, use Curves.from_long."
        )
    order = np.argsort(times, kind="stable")
    names, times = [names[i] for i in order], times[order]
    if (same := np.flatnonzero(np.diff(times) == 0)).size:
        raise DataError(
            f"Columns {names[same[0]]!r} and {names[same[0] + 1]!r} stand for the same time. "
            "Rename one, or list the columns to use."
        )
    return Found(names, _matrix(frame, names), times)


def _numbered(names: list[str], stem: str) -> tuple[list[str], np.ndarray]:
    """The names that are `stem` and a number, and those numbers."""
    # Beside y_1, y_2, ..., a column y2 is something else.
    for separator in (f"[{SEPARATORS}]", ""):
        pattern = re.compile(f"{re.escape(stem)}{separator}({NUMBER})")
        matches = [match for name in names if (match := pattern.fullmatch(name))]
        if matches:
            times = np.array([float(match[1]) for match in matches])
            # In y-1, y-2, ... the hyphen separates; beside y0 it is a sign.
            hyphens = stem[-1:].isalnum() and all(match[1][0] == "-" for match in matches)
            return [match[0] for match in matches], -times if hyphens and not separator else times
    return [], np.empty(0)


def _split(names: list[str]) -> tuple[str, np.ndarray | None]:
    """The stem that all the names share and their numeric suffixes, where there are such."""
    match = re.fullmatch(f"(.*?)[{SEPARATORS}]?{NUMBER}", names[0]) if names else None
    if match:
        numbered, times = _numbered(names, match[1])
        if len(numbered) == len(names):
            return match[1], times
    return "", None


def _matrix(frame: pd.DataFrame, names: list[str]) -> np.ndarray:
    part = frame[names]
    if all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in set(part.dtypes)):
        values = np.array(part.to_numpy(), order="C")
        if not np.isinf(values).any():
            return values
    # Column by column, so that an error can name the column.
    values = np.empty(part.shape)
    for position, (_, column) in enumerate(part.items()):
        values[:, position] = columns.numbers(column)
    return values


def _holds_arrays(column: pd.Series) -> bool:
    if column.dtype.kind != "O":
        return False
    cells = column.dropna()
    return len(cells) > 0 and isinstance(cells.iloc[0], np.ndarray | list | tuple)


def _stack(column: pd.Series) -> np.ndarray:
    """A column of arrays as one matrix. A missing cell is an empty curve."""
    known = column.notna().to_numpy()
    cells = column[known].tolist()
    if not known.all():
        blank = np.full(len(cells[0]), np.nan)
        filled = iter(cells)
        cells = [next(filled) if is_known else blank for is_known in known]
    return numeric_array(str(column.name), cells)
