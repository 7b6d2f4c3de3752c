"""Where curves on a shared grid have gaps, in the form that filling them needs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from curvemix.linalg.bases import Basis, CyclicBasis, KnotSplines, SplineBasis
from curvemix.linalg.chunks import map_chunks
from curvemix.linalg.regressors import Points, Projector
from curvemix.regression.problem import Problem

WIDTH = 4
"""A cubic B-spline overlaps itself and three that follow."""
_BELOW, _ABOVE = np.tril_indices(WIDTH)


class Runs(NamedTuple):
    """Stretches of consecutive missing cells."""

    row: np.ndarray
    start: np.ndarray
    length: np.ndarray

    @classmethod
    def of(cls, missing: np.ndarray) -> Runs:
        edges = np.flatnonzero(np.diff(missing, prepend=False, append=False, axis=1))
        row, start = np.divmod(edges[::2], missing.shape[1] + 1)
        return cls(row, start, edges[1::2] - edges[::2])


@dataclass(frozen=True, eq=False)
class _Overlaps(Basis):
    """The products of each B-spline with itself and with those that follow."""

    splines: Basis
    compact = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", WIDTH * self.splines.size)

    def local(self, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        index, value = self.splines.local(t)
        return index[..., _ABOVE] * WIDTH + _BELOW - _ABOVE, value[..., _ABOVE] * value[..., _BELOW]


def local_splines(basis: Basis, times: np.ndarray) -> tuple[Basis, np.ndarray] | None:
    """B-splines that span the basis without wrapping round, and its functions in them."""
    if isinstance(basis, SplineBasis | KnotSplines):
        return basis, np.eye(basis.size)
    if not isinstance(basis, CyclicBasis):
        return None
    step = basis.period / basis.size
    splines = KnotSplines(basis.start + step * np.arange(np.ptp(times) // step + 2))
    return splines, np.eye(basis.size)[np.arange(splines.size) % basis.size]


@dataclass(frozen=True)
class Gaps:
    """The missing points of the curves that have any."""

    rows: np.ndarray
    """Those curves, among the fit's."""
    splines: Basis
    modes: np.ndarray
    """(spline, mode) coefficients of the fit's modes."""
    bands: np.ndarray
    """(spline, offset, curve) B'B over each curve's missing points."""
    runs: Runs

    @classmethod
    def of(cls, problem: Problem) -> Gaps:
        modes, rows = problem.spectrum.modes, np.flatnonzero(~problem.complete)
        local = local_splines(modes.parent, problem.times)
        assert local is not None
        splines, pieces = local[0], []
        bands = np.empty((splines.size * WIDTH, len(rows)))
        read = partial(_read, _Overlaps(splines), problem.times)
        for places, own, runs in map_chunks(read, problem.points(rows)):
            bands[:, places] = own.T
            pieces.append(runs._replace(row=np.arange(len(rows))[places][runs.row]))
        runs = Runs(*map(np.concatenate, zip(*pieces, strict=True)))
        return cls(
            rows, splines, local[1] @ modes.matrix, bands.reshape(-1, WIDTH, len(rows)), runs
        )

    def grams(self, size: int) -> Callable[[np.ndarray], np.ndarray]:
        """From places among the `rows` to B'B of the leading modes over their missing points."""
        modes, upper = np.pad(self.modes[:, :size], ((0, WIDTH), (0, 0))), np.triu_indices(size)
        pairs = np.stack(
            [modes[:-WIDTH, :, None] * modes[d : d - WIDTH, None] for d in range(WIDTH)], 1
        )
        pairs[:, 1:] += pairs[:, 1:].mT
        packed, place = pairs.reshape(-1, size, size)[:, *upper], np.empty((size, size), np.intp)
        place[upper] = place.T[upper] = np.arange(packed.shape[1])
        bands = self.bands.reshape(len(packed), -1)
        return lambda curves: (bands[:, curves].T @ packed)[:, place]


def _read(
    overlaps: Basis, times: np.ndarray, blocks: Iterable[Points]
) -> Iterator[tuple[slice | np.ndarray, np.ndarray, Runs]]:
    projector = Projector(overlaps)
    for rows, t, y, _ in blocks:
        missing = np.isnan(y)
        if t.shape != times.shape:
            curve, place = np.nonzero(~missing)
            missing = np.ones((len(y), len(times)), dtype=bool)
            missing[curve, np.searchsorted(times, np.broadcast_to(t, y.shape)[curve, place])] = (
                False
            )
        yield rows, projector(times, missing.astype(float)), Runs.of(missing)
