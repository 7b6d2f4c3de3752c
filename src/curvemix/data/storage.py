"""Where the points of curves lie, and how their values are held and read in blocks."""

from __future__ import annotations

import sys
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from curvemix.linalg.blocks import Block

# Half a megabyte, so that a block stays in the processor's cache.
GRID_BLOCK_CELLS = 2**16
# The same, though kernels evaluate a whole basis at each cell of a ragged block.
RAGGED_BLOCK_CELLS = 2**16
# Padding this many cells costs less than handling one more block.
FREE_PADDING = 2**11
# A fit copies a caller's array of up to this many cells, and watches a larger one for edits.
COPIED_CELLS = 2**20

_FITTING = ContextVar("fitting", default=False)


@contextmanager
def fitting() -> Iterator[None]:
    """While a fit runs its caller cannot edit the data, so they are read without checksums."""
    token = _FITTING.set(True)
    try:
        yield
    finally:
        _FITTING.reset(token)


def is_lazy(array: object) -> bool:
    """Whether this is a Dask array. Whoever holds one has imported Dask already."""
    return isinstance(array, getattr(sys.modules.get("dask.array"), "Array", ()))


def read_only(array: np.ndarray) -> np.ndarray:
    """A view that cannot be written to. The original stays writable."""
    view = array.view()
    view.flags.writeable = False
    return view


def as_run(index: np.ndarray) -> slice | np.ndarray:
    """The equivalent slice when `index` is consecutive, so that indexing makes no copy."""
    if len(index) and index[-1] - index[0] == len(index) - 1 and (np.diff(index) == 1).all():
        return slice(int(index[0]), int(index[-1]) + 1)
    return index


@dataclass(frozen=True, eq=False)
class Stored:
    """One variable: (curve, time) on a grid, or flat; of any real dtype, masked or lazy."""

    array: np.ndarray
    order: np.ndarray | None = None
    """Sorts the columns by time. Applied on reading, which spares a copy of the whole."""
    levels: pd.Index | None = None
    """For a column that is not numeric: what the codes in `array` stand for."""
    missing: tuple[float, ...] = ()
    """Values that mean unobserved. Also applied on reading."""
    as_recorded: bool = False
    """Whether the user vouches for values that look like codes or wrapped angles."""
    checksums: Mapping[int, int] = field(default_factory=dict)
    """Those of each block of rows at the time of a fit, if the array is still the caller's."""

    def read(self, index: slice | np.ndarray = slice(None)) -> np.ndarray:
        """Entries along the first axis as float64, NaN where unobserved."""
        part: Any = self.array[index]
        if is_lazy(part):
            part = part.compute()
        if self.order is not None:
            part = part.take(self.order, axis=1)
        if isinstance(part, np.ma.MaskedArray):
            part = np.ma.filled(part.astype(np.float64), np.nan)
        values = np.asarray(part, dtype=np.float64)
        return np.where(is_code(values, self.missing), np.nan, values) if self.missing else values

    @property
    def never_missing(self) -> bool:
        maskable = isinstance(self.array, np.ma.MaskedArray) or is_lazy(self.array)
        return self.array.dtype.kind != "f" and not maskable and not self.missing

    def kept(self) -> Stored:
        """A form that later edits to the caller's array cannot change unnoticed."""
        if is_lazy(self.array) or self.array.flags.writeable:  # views of a caller's are read-only
            return self
        if self.array.ndim == 1 or self.array.size <= COPIED_CELLS:
            return replace(self, array=self.array.copy(order="K"))
        return replace(self, checksums=self._checksums(None))

    def edited(self, rows: np.ndarray | None) -> bool:
        """Whether the blocks that hold `rows`, or any for None, have changed since `kept`."""
        if not self.checksums or _FITTING.get():
            return False
        return not self._checksums(rows).items() <= self.checksums.items()

    def _checksums(self, rows: np.ndarray | None) -> dict[int, int]:
        step = max(1, GRID_BLOCK_CELLS // self.array.shape[1])
        starts = range(0, len(self.array), step) if rows is None else np.unique(rows // step) * step
        parts = ((start, np.ma.filled(self.array[start : start + step], 0)) for start in starts)
        return {int(start): zlib.crc32(np.ascontiguousarray(part).data) for start, part in parts}


def is_code(values: np.ndarray, codes: Sequence[float]) -> np.ndarray:
    """Where the values are codes, which may have been stored in single precision."""
    with np.errstate(over="ignore"):
        single = np.array(codes, dtype=np.float32)
    return np.isin(values, [*codes, *single[np.isfinite(single)].tolist()])


@dataclass(frozen=True, eq=False)
class Gridded:
    """Curves on one sorted grid."""

    grid: np.ndarray
    n_curves: int
    present: np.ndarray | None = None
    """(curve, time): which cells are points, or None for all. The others hold NaN."""

    @cached_property
    def lengths(self) -> np.ndarray:
        if self.present is None:
            return np.full(self.n_curves, len(self.grid))
        return np.count_nonzero(self.present, axis=1)

    @property
    def domain(self) -> tuple[float, float]:
        return float(self.grid[0]), float(self.grid[-1])

    def point_times(self) -> np.ndarray:
        return self.flatten(np.broadcast_to(self.grid, (self.n_curves, len(self.grid))))

    def flatten(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(-1) if self.present is None else values[self.present]

    def unflatten(self, flat: np.ndarray) -> np.ndarray:
        if self.present is None:
            return flat.reshape(self.n_curves, len(self.grid))
        values = np.full(self.present.shape, np.nan)
        values[self.present] = flat
        return values

    def spread(self, per_curve: np.ndarray) -> np.ndarray:
        """Repeat one value per curve at each of its points."""
        if self.present is None:
            return np.repeat(per_curve[:, None], len(self.grid), axis=1)
        return np.where(self.present, per_curve[:, None], np.nan)

    def blocks(self, variables: Sequence[Stored], rows: np.ndarray | None) -> Iterator[Block]:
        count = self.n_curves if rows is None else len(rows)
        step = max(1, GRID_BLOCK_CELLS // len(self.grid))
        times = read_only(self.grid)
        if rows is not None and isinstance(run := as_run(rows), slice) and not run.start:
            rows = None
        for start in range(0, count, step):
            part = slice(start, min(start + step, count))
            source = part if rows is None else as_run(rows[part])
            yield Block(part, times, tuple(read_only(v.read(source)) for v in variables))

    def take(
        self, variables: dict[str, Stored], rows: np.ndarray, window: tuple[float, float]
    ) -> tuple[Gridded, dict[str, Stored]]:
        """The curves `rows`, at the times within `window`."""
        source = as_run(rows)
        keep = (self.grid >= window[0]) & (self.grid <= window[1])
        present = None
        if self.present is not None:
            keep &= self.present[source].any(axis=0)
            present = self.present[source][:, keep]
        columns = as_run(np.flatnonzero(keep))
        taken = {
            name: replace(v, array=v.array[:, columns][source])
            if v.order is None
            else replace(v, array=v.array[source], order=v.order[columns])
            for name, v in variables.items()
        }
        return Gridded(self.grid[columns], len(rows), present), taken


@dataclass(frozen=True, eq=False)
class Ragged:
    """Curves at their own times: curve i is ``times[offsets[i]:offsets[i + 1]]``, sorted."""

    times: np.ndarray
    offsets: np.ndarray

    @property
    def n_curves(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    @cached_property
    def domain(self) -> tuple[float, float]:
        return float(self.times.min()), float(self.times.max())

    def point_times(self) -> np.ndarray:
        return self.times

    def flatten(self, values: np.ndarray) -> np.ndarray:
        return values

    def unflatten(self, flat: np.ndarray) -> np.ndarray:
        return flat

    def spread(self, per_curve: np.ndarray) -> np.ndarray:
        """Repeat one value per curve at each of its points."""
        return np.repeat(per_curve, self.lengths)

    def blocks(self, variables: Sequence[Stored], rows: np.ndarray | None) -> Iterator[Block]:
        starts, lengths = self.offsets[:-1], self.lengths
        if rows is not None:
            starts, lengths = starts[rows], lengths[rows]
        for part in _similar_lengths(lengths):
            steps = np.arange(max(1, lengths[part].max()))
            padding = steps >= lengths[part, None]
            # Padding borrows the points that follow, whose times are in the domain.
            index = np.minimum(starts[part, None] + steps, len(self.times) - 1)
            values = tuple(v.read(index) for v in variables)
            for array in values:
                array[padding] = np.nan
            yield Block(part, self.times[index], values)

    def take(
        self, variables: dict[str, Stored], rows: np.ndarray, window: tuple[float, float]
    ) -> tuple[Ragged, dict[str, Stored]]:
        """The curves `rows`, at the times within `window`."""
        lengths = self.lengths[rows]
        curve = np.repeat(np.arange(len(rows)), lengths)
        index = np.arange(len(curve)) + (self.offsets[rows] - offsets_of(lengths)[:-1])[curve]
        times = self.times[index]
        keep = (times >= window[0]) & (times <= window[1])
        index = index[keep]
        offsets = offsets_of(np.bincount(curve[keep], minlength=len(rows)))
        taken = {name: replace(v, array=v.array[index]) for name, v in variables.items()}
        return Ragged(times[keep], offsets), taken


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths)])


def _similar_lengths(lengths: np.ndarray) -> Iterator[np.ndarray]:
    """Group curves, longest first, so that at most about a fifth of a block is padding."""
    order = np.argsort(-lengths, kind="stable")
    ranked = lengths[order]
    start = 0
    while start < len(order):
        width = max(1, int(ranked[start]))
        candidates = ranked[start : start + max(1, RAGGED_BLOCK_CELLS // width)]
        excess = np.cumsum(0.8 * width - candidates)
        stop = start + int(np.count_nonzero(excess <= FREE_PADDING))
        yield np.sort(order[start:stop])
        start = stop


@dataclass(frozen=True, eq=False)
class Contents:
    """All that a `Curves` holds."""

    layout: Gridded | Ragged
    stored: dict[str, Stored]
    """The variables; also any covariate that is missing at only some points of a curve."""
    covariates: pd.DataFrame
    curve_columns: tuple[str, ...] = ()
    time_name: str = "t"
    flaws: dict[str, str] = field(default_factory=dict)
    """Why a column cannot enter a fit. Raised on use, so that idle columns never stop a load."""
    common_origin: bool = False
    """Whether the user says that the curves share one time axis, even if they do not overlap."""
    preparation: tuple[str, ...] = ()
    """A sentence for each step that has changed the values or times, in order."""
