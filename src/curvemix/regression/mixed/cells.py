"""A mixed model for one number a curve, in each of many cells of time at once.

The cells are the blocks of `elimination`, so nothing is ever weighted across them.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations_with_replacement

import numpy as np

from curvemix.errors import ModelError
from curvemix.linalg.bases import Bins
from curvemix.linalg.batched import stack_innermost
from curvemix.linalg.chunks import map_chunks
from curvemix.linalg.mode_blocks import null_projector
from curvemix.linalg.regressors import Points
from curvemix.linalg.resolution import count_bins
from curvemix.regression.mixed.covariance import Component
from curvemix.regression.mixed.elimination import Tier
from curvemix.regression.mixed.parts import GeneralPart
from curvemix.regression.mixed.reml import Likelihood
from curvemix.regression.mixed.structure import Structure
from curvemix.regression.problem import Problem

# A cell with fewer points cannot support its own regression.
_POINTS_PER_COLUMN = 8


@dataclass(frozen=True)
class CellPart(GeneralPart):
    """Its `grams` are (curve, cell, column, column), of the channels and then the response."""

    @property
    def n_blocks(self) -> int:
        return int(self.grams.shape[1])

    def conform(self, root: np.ndarray) -> np.ndarray:
        return stack_innermost(root)

    @property
    def squares(self) -> np.ndarray:
        """(cell,) sums of squared responses."""
        return self.grams[..., -1, -1].sum(axis=0)

    @property
    def counts(self) -> np.ndarray:
        """(cell,) numbers of points."""
        return self.grams[..., 0, 0].sum(axis=0)


def time_cells(problem: Problem) -> Bins:
    """Each time with enough points; or equally full stretches, if that would be too many."""
    design = problem.design
    least = min(len(design.rows) / 2, _POINTS_PER_COLUMN * len(design.columns))
    most = 2 * max(int(np.ceil(design.counts.mean())), problem.spectrum.modes.size)
    # Equal shares of the points would pool a thin end's times even where all of them fit.
    finest = count_bins(problem.sums, int(design.counts.sum()), least)
    return finest if finest.size <= most else count_bins(problem.sums, most, least)


def in_modes(information: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The normal matrix from the (cell, p, p) `information`, and the modes' (cell, K) means."""
    p, size = information.shape[1], rows.shape[1]
    blocks = [(rows.T * information[:, a].T[:, None]) @ rows for a in range(p)]
    return np.array(blocks).transpose(0, 2, 1, 3).reshape(1, p * size, p * size)


def cell_tier(tier: Tier, size: int) -> Tier:
    """The tier with one column for each channel, in place of `size` basis functions."""
    more = tuple((slice(s.start // size, s.start // size + 1), x) for s, x in tier.more)
    return replace(tier, span=slice(0, 1), more=more)


def read_cells(
    problem: Problem,
    structure: Structure,
    coefficients: np.ndarray,
    cells: Bins,
    single: bool,
    stop: float = np.inf,
) -> tuple[CellPart, np.ndarray]:
    """What the coefficients leave of the observed points, and each cell's mean time.

    With `single`, a curve gives each cell only its first point there. The last cell ends
    before `stop`.
    """
    points, width = problem.residual_points(coefficients), structure.n_channels + 1
    part, elapsed = sum_cells(points, structure, cells, width, single, stop)
    return part, elapsed / part.counts


def sum_cells(
    points: Iterable[Points],
    structure: Structure,
    cells: Bins,
    width: int,
    single: bool = False,
    stop: float = np.inf,
) -> tuple[CellPart, np.ndarray]:
    """Cross-products of the `width` channels and response, and each cell's sum of times."""
    n = len(structure.tiers[-1].groups)
    grams, elapsed = np.zeros((n, width, width, cells.size)), np.zeros(cells.size)
    task = partial(_cell_products, cells, single, stop)
    for rows, own, times in map_chunks(task, points):
        grams[rows] = own
        elapsed += times
    tiers = [cell_tier(tier, structure.joint.size) for tier in structure.tiers]
    return CellPart(np.arange(n), tiers, grams.transpose(0, 3, 1, 2), slice(0, 1)), elapsed


def _cell_products(
    cells: Bins, single: bool, stop: float, points: Iterable[Points]
) -> Iterator[tuple[slice | np.ndarray, np.ndarray, np.ndarray]]:
    for rows, t, y, channels in points:
        inside = (t >= cells.starts[0]) & (t < stop)
        own = np.flatnonzero(np.atleast_2d(inside).any(axis=0))
        span = slice(own[0], own[-1] + 1) if len(own) else slice(0)
        places = np.arange(len(y))[:, None] * cells.size + cells.index(t[..., span])
        used = np.flatnonzero(~np.isnan(y[:, span]) & inside[..., span])
        place = places.ravel()[used]
        if single:
            first = np.diff(place, prepend=-1) != 0
            used, place = used[first], place[first]
        columns = [
            np.ones(len(used)) if f is None else f[:, span].ravel()[used] for f in (*channels, y)
        ]
        grams = np.empty((len(y), len(columns), len(columns), cells.size))
        for a, b in combinations_with_replacement(range(len(columns)), 2):
            sums = np.bincount(place, columns[a] * columns[b], len(y) * cells.size)
            grams[:, a, b] = grams[:, b, a] = sums.reshape(len(y), -1)
        times = np.broadcast_to(t[..., span], places.shape).ravel()[used]
        yield rows, grams, np.bincount(place % cells.size, times, cells.size)


def cell_likelihood(part: CellPart, reml: bool, templates: tuple[Component, ...]) -> Likelihood:
    """With free coefficients in each cell, as far as its points identify them."""
    x = len(part.tiers) - 1
    normal = part.reduce().pairs[x, x][0]
    hidden = null_projector(normal, np.ones(normal.shape[1::-1], bool))
    likelihood = Likelihood([part], round(part.counts.sum()), hidden, reml)
    n_parameters = sum(component.n_parameters for component in templates)
    if likelihood.n_points <= likelihood.rank + n_parameters:
        raise ModelError(
            f"{likelihood.n_points} observed points cannot estimate {likelihood.rank} coefficients "
            f"and {n_parameters} covariance parameters. Use fewer terms."
        )
    return likelihood


def interpolated(values: np.ndarray, centres: np.ndarray, t: np.ndarray) -> np.ndarray:
    """(..., cell) values at the times `t`: linear between the centres, and level beyond them."""
    position = np.interp(t, centres, np.arange(len(centres)))
    left, share = position.astype(np.intp), position % 1
    right = np.minimum(left + 1, len(centres) - 1)
    return values[..., left] * (1 - share) + values[..., right] * share
