"""The best linear prediction of a predictor curve where it was not observed.

Regressing on that prediction is regression calibration, which leaves a linear
model's coefficient as it would be for whole curves. See "Gaps" in docs/surfaces.md.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, pairwise

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from curvemix.data import Curves
from curvemix.linalg.chunks import WORK_CELLS
from curvemix.linalg.grids import evenly_chosen, nearest, trapezoid_weights
from curvemix.terms.columns import Column, read_column
from curvemix.terms.integral_request import observed_times
from curvemix.terms.smooths import CURVES_PER_FUNCTION, MOST_FUNCTIONS

# Prediction costs the cube of these. Curves at their own times share few, so they get fewer.
_KNOTS_ON_GRID, _KNOTS_OTHERWISE = 500, 50
# Another predictor's curves are averaged to about this many values each. With 72, the fills were
# overfitted. A sparse one keeps its own times, which may be the same as this one's.
_COMPANION_VALUES = 12
# The stationary covariance weighs as much as this many curves. From 5 to 40, errors differ little.
_PRIOR_CURVES = 20
# EM stops when the predictions move by this share of the predictor's SD.
_SETTLED, _MOST_STEPS = 2e-3, 100
# Entries in the curves' systems of equations in one step of EM, which takes about a second.
_MOST_ENTRIES = 2e7
# Of the variance: keeps the covariance of perfectly smooth curves invertible.
_JITTER = 1e-6
# The stationary correlation is exp(-rate distance^power), with the shortest distance as the unit.
# These run from white noise to constant curves, and from nearly white to analytic ones.
_RATES, _POWERS = np.geomspace(_JITTER, 10, 80), np.linspace(0.1, 2, 20)


@dataclass(frozen=True, eq=False)
class Gaps:
    """The joint covariance of the other predictors, and of a curve's deviations at some knots."""

    knots: np.ndarray
    """Each stands for the times that are nearer to it than to any other."""
    levels: dict[str, pd.Index | None]
    """The covariates, with the levels of those that are labels."""
    centre: np.ndarray
    whitening: np.ndarray
    """Takes the centred covariates to uncorrelated ones of unit variance."""
    covariance: np.ndarray
    """Of a constant, those, the companions' knots, and then its own."""
    companions: dict[str, np.ndarray]
    """For each of the model's other curve predictors, (2, knot) its knots and its mean."""

    @classmethod
    def learn(
        cls,
        knots: np.ndarray,
        deviations: np.ndarray,
        data: Curves,
        rows: np.ndarray,
        covariates: Mapping[str, Column],
        curves: Iterable[str] = (),
    ) -> Gaps | None:
        """From the (curve, knot) `deviations` of the curves `rows`; None if they are all zero."""
        used = ~np.isnan(deviations).all(axis=0)
        knots, deviations = knots[used], deviations[:, used]
        if not np.nanmax(np.abs(deviations)):
            return None
        raw = coded(levels := levels_of(covariates), data, rows)
        centre, spread = raw.mean(axis=0), raw.std(axis=0) + 1e-300
        _, sizes, axes = np.linalg.svd((raw - centre) / spread, full_matrices=False)
        seen = sizes**2 > _JITTER * len(rows)
        whitening = axes[seen].T / sizes[seen] / spread[:, None] * np.sqrt(len(rows))
        z = np.column_stack([np.ones(len(rows)), (raw - centre) @ whitening])
        companions = {name: _companion(data, name, rows) for name in curves}
        parts = {name: read_at(data, name, rows, *own) for name, own in companions.items()}
        # One that is the same in every curve tells nothing.
        companions = {
            name: own
            for name, own in companions.items()
            if np.nanmax(np.abs(parts[name])) > _JITTER * np.abs(own[1]).max()
        }
        blocks = [*((own[0], parts[name]) for name, own in companions.items()), (knots, deviations)]
        values = np.hstack([z, *(own for _, own in blocks)])
        sample = values[affordable(values)]
        covariance = _covariance(sample, _prior(z, blocks), [len(own) for own, _ in blocks])
        return cls(knots, levels, centre, whitening, covariance, companions)

    def covariates(self, data: Curves, rows: np.ndarray) -> np.ndarray:
        """(curve, q) the coordinates that come before the knots; NaN in a companion's gaps.

        A missing covariate is at its mean.
        """
        centred = np.nan_to_num(coded(self.levels, data, rows) - self.centre)
        others = (read_at(data, name, rows, *own) for name, own in self.companions.items())
        return np.column_stack([np.ones(len(rows)), centred @ self.whitening, *others])

    def predicted(self, covariates: np.ndarray, deviations: np.ndarray) -> np.ndarray:
        """The (curve, knot) `deviations`, with a prediction for each NaN."""
        values = np.hstack([covariates, deviations])
        return _expected(values, self.covariance, self._precision)[0][:, -len(self.knots) :]

    def variances(self, lost: np.ndarray, by: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """(curve, time) conditional covariance of a weighted sum with its part in the own knots.

        The sum is over the `lost` (curve, coordinate). A curve's weights are its (part, time or 1)
        row of `by` times the (part, coordinate, time) `weights`.
        """
        variances, gappy = np.zeros((len(lost), weights.shape[2])), np.flatnonzero(lost.any(axis=1))
        for batch in _batches(lost[gappy].sum(axis=1), weights[:, 0].size):
            rows = gappy[batch]
            places = np.nonzero(lost[rows])[1].reshape(len(rows), -1)
            own = np.einsum("nst,snkt->nkt", by[rows], weights[:, places])
            solved = np.linalg.solve(self._precision[places[:, :, None], places[:, None]], own)
            own *= places[..., None] >= lost.shape[1] - len(self.knots)
            variances[rows] = np.einsum("nkt,nkt->nt", own, solved)
        return variances

    def pulls(self, covariates: np.ndarray, deviations: np.ndarray) -> np.ndarray:
        """(curve, knot) each fitted curve's influence on all the fills, through the covariance.

        A curve's columns times its pull are, to first order, what it adds to the sum over all
        curves of their columns times their fills.
        """
        values = np.hstack([covariates, deviations])
        n = len(sample := values[affordable(values)])
        doubt = _expected(sample, self.covariance, self._precision, True)[1] / n
        gain = np.linalg.solve((1 + 1 / n) * self.covariance - doubt, doubt)
        # All curves share the influence of those that EM read.
        gain = gain[:, -len(self.knots) :] * np.sqrt(len(values) / n)
        return np.asarray(_expected(values, self.covariance, self._precision)[0] @ gain)

    def leverages(self, covariates: np.ndarray, deviations: np.ndarray, n: int) -> np.ndarray:
        """(curve,) in the regression on each curve's observed values, as `n` curves estimate it."""
        values = _expected(np.hstack([covariates, deviations]), self.covariance, self._precision)[0]
        return np.asarray(np.vecdot(values @ self._precision, values) / (n + _PRIOR_CURVES))

    @cached_property
    def _precision(self) -> np.ndarray:
        return np.linalg.inv(self.covariance)


def choose_knots(times: np.ndarray, on_grid: bool) -> np.ndarray:
    return evenly_chosen(times, _KNOTS_ON_GRID if on_grid else _KNOTS_OTHERWISE)


def at_knots(knots: np.ndarray, t: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(curve, knot) the mean of the (curve, time) `values` that are nearest; NaN if none is."""
    if np.array_equal(t, knots):
        return values
    ends = knots[[0, -1]] + (knots[[0, -1]] - knots[[1, -2]]) / 2
    seen = ~np.isnan(values) & (t >= ends[0]) & (t <= ends[1])
    cell = (nearest(knots, t) + len(knots) * np.arange(len(values))[:, None])[seen]
    sums, counts = (np.bincount(cell, w, len(values) * len(knots)) for w in (values[seen], None))
    return (sums / np.where(counts, counts, np.nan)).reshape(len(values), -1)


def joined(t: np.ndarray, values: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """(curve, node) straight lines between each curve's values, which is level past its ends."""
    seen, t = ~np.isnan(values), np.broadcast_to(t, values.shape)
    # Laid end to end, the curves need one interpolation.
    starts = 2 * np.ptp([t.min(), t.max(), nodes[0], nodes[-1]]) * np.arange(len(t))[:, None]
    ends = np.where(seen, t, np.inf).min(axis=1), np.where(seen, t, -np.inf).max(axis=1)
    at = np.clip(nodes, ends[0][:, None], ends[1][:, None]) + starts
    return np.asarray(np.interp(at, (t + starts)[seen], values[seen]))


def levels_of(covariates: Mapping[str, Column]) -> dict[str, pd.Index | None]:
    return {
        name: None if own.dtype.kind in "biuf" else pd.Index(pd.unique(np.asarray(own)))
        for name, own in covariates.items()
    }


def coded(levels: Mapping[str, pd.Index | None], data: Curves, rows: np.ndarray) -> np.ndarray:
    columns = [np.empty((len(rows), 0))]
    for name, own in levels.items():
        values = pd.Series(read_column(data, name)[rows])
        if own is None:
            columns.append(values.to_numpy(float, na_value=np.nan)[:, None])
        else:
            columns.append(own.get_indexer(pd.Index(values))[:, None] == np.arange(len(own)))
    return np.hstack(columns)


def _companion(data: Curves, name: str, rows: np.ndarray) -> np.ndarray:
    """(2, knot) knots at which some curve has a value, and the mean of the joined curves there."""
    times = observed_times(data, name, rows)
    most = max(
        _COMPANION_VALUES * len(times) // data.observed_counts(name)[rows].mean(), _COMPANION_VALUES
    )
    knots = evenly_chosen(choose_knots(times, data.grid is not None), int(most))
    values = read_at(data, name, rows, knots, 0 * knots)
    knots, values = knots[used := ~np.isnan(values).all(axis=0)], values[:, used]
    return np.array(
        [knots, joined(knots, values[~np.isnan(values).all(axis=1)], knots).mean(axis=0)]
    )


def read_at(
    data: Curves, name: str, rows: np.ndarray, knots: np.ndarray, mean: np.ndarray
) -> np.ndarray:
    """(curve, knot) a variable's deviations from the `mean`; NaN in gaps."""
    values = np.empty((len(rows), len(knots)))
    for part, t, (own,) in data.blocks(name, rows):
        values[part] = at_knots(knots, t, own)
    return values - mean


def affordable(values: np.ndarray) -> np.ndarray:
    """The positions of as many rows as a step of EM can afford."""
    lost, gappy = np.isnan(values).sum(axis=1), np.isnan(values).any(axis=0).sum()
    entries = np.square(np.minimum(lost, gappy - lost)).mean() + values.shape[1] ** 2 / 100
    return evenly_chosen(np.arange(len(values)), int(_MOST_ENTRIES / entries))


def _prior(z: np.ndarray, blocks: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """The effects of the covariates `z` on joined curves, and stationary residuals.

    Each block is one predictor's knots and deviations.
    """
    effects = [z.T @ joined(knots, own, knots) / len(z) for knots, own in blocks]
    blocks = [(knots, own - z @ b) for (knots, own), b in zip(blocks, effects, strict=True)]
    loadings = np.hstack([np.eye(z.shape[1]), *effects])
    residuals = _coupled(blocks) if len(blocks) > 1 else _stationary(*blocks[0])
    return np.asarray(loadings.T @ loadings + block_diag(0 * np.eye(z.shape[1]), residuals))


def _coupled(blocks: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Stationary curves that filter correlated white noises (Ver Hoef and Barry 1998)."""
    times, filters = np.unique(np.concatenate([knots for knots, _ in blocks])), []
    covariances = [_stationary(*own) for own in blocks]
    for (knots, _), covariance in zip(blocks, covariances, strict=True):
        cells = (nearest(knots, times) == np.arange(len(knots))[:, None]) * trapezoid_weights(times)
        cells *= (times >= knots[0]) & (times <= knots[-1])
        values, axes = np.linalg.eigh(covariance)
        filters.append(axes * np.sqrt(values) @ axes.T @ np.sqrt(cells / cells.sum(1)[:, None]))
    seen, x = [1.0 * ~np.isnan(own) for _, own in blocks], [np.nan_to_num(b[1]) for b in blocks]
    correlation = np.eye(len(blocks))
    for a, b in combinations(range(len(blocks)), 2):
        shape = filters[a] @ filters[b].T
        slope = np.vdot(x[a] @ shape, x[b]) / (np.vdot(seen[a] @ shape**2, seen[b]) + 1e-300)
        correlation[a, b] = correlation[b, a] = slope
    # Pairwise estimates need not make an invertible correlation matrix.
    correlation /= max(1, 1 - np.linalg.eigvalsh(correlation)[0])
    correlation *= len(x[0]) / (len(x[0]) + 1)
    np.fill_diagonal(correlation, 1)
    owner, stacked = (
        np.repeat(range(len(blocks)), [len(own) for own in filters]),
        np.vstack(filters),
    )
    return np.asarray(stacked @ stacked.T * correlation[np.ix_(owner, owner)])


def _stationary(knots: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """A powered exponential covariance, by the composite likelihood of differences."""
    seen, x = 1.0 * ~np.isnan(deviations), np.nan_to_num(deviations)
    variance = np.vdot(x, x) / seen.sum()
    apart = np.abs(knots - knots[:, None]) / np.ptp(knots)
    pairs, halves = seen.T @ seen, (np.square(x).T @ seen - x.T @ x) / variance
    # Pairs at about the same distance are pooled, and near ones count for more.
    pool = np.rint(4 * len(knots) * apart).astype(int).clip(min=1)[apart > 0]
    counts, squares, distances = (
        np.bincount(pool, own[apart > 0]) for own in (pairs, halves, pairs * apart)
    )
    counts, squares, distances = (own[counts > 0] for own in (counts, squares, distances))
    distance = distances / counts
    exponents = _RATES[:, None, None] * (distance / distance[0]) ** _POWERS[:, None]
    expected = _JITTER - np.expm1(-exponents)
    deviance = (counts * np.log(expected) + squares / expected) @ (1 / distance)
    rate, power = np.unravel_index(deviance.argmin(), deviance.shape)
    correlation = np.exp(-_RATES[rate] * (apart / distance[0]) ** _POWERS[power])
    return np.asarray(variance * (correlation + _JITTER * np.eye(len(knots))))


def _covariance(values: np.ndarray, prior: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """The posterior mode under an inverse Wishart prior, by EM. `sizes` count each curve's knots.

    The broad shapes of the last curve's regression on the other predictors are left free of the
    prior. Shrinking those would pass part of its effect to them.
    """
    edges = len(prior) - np.cumsum([0, *sizes[::-1]])[::-1]
    count = int(np.clip(len(values) // CURVES_PER_FUNCTION, 1, MOST_FUNCTIONS))
    shapes = [np.linalg.eigh(prior[a:b, a:b])[1][:, -count:] for a, b in pairwise(edges)]
    others, own = np.hsplit(block_diag(np.eye(edges[0]), *shapes), [-shapes[-1].shape[1]])

    def slopes(covariance: np.ndarray) -> np.ndarray:
        products = others.T @ covariance
        return np.linalg.solve(products @ others, products @ own)

    covariance, before, tolerance = prior, np.zeros(()), _SETTLED**2 * prior[-1, -1]
    for _ in range(_MOST_STEPS):
        expected, doubt = _expected(values, covariance, np.linalg.inv(covariance), True)
        if np.square(expected - before)[:, edges[-2] :].mean() < tolerance:
            break
        total = expected.T @ expected + (doubt + doubt.T) / 2
        shift = others @ (slopes(total) - slopes(prior))
        moved = prior + prior @ shift @ own.T
        total += _PRIOR_CURVES * (moved + own @ (shift.T @ moved))
        covariance, before = (total + total.T) / (2 * (len(values) + _PRIOR_CURVES)), expected
    return covariance


def _expected(
    values: np.ndarray, covariance: np.ndarray, precision: np.ndarray, doubts: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Gaussian rows' conditional means; and with `doubts`, the sum of their covariances.

    Given the columns that all have, each row solves for its missing values or its observed ones,
    whichever are fewer.
    """
    filled, total = values.copy(), np.zeros(covariance.shape)
    gappy = np.isnan(values).any(axis=0)
    cells, across = np.ix_(gappy, gappy), covariance[np.ix_(~gappy, gappy)]
    slopes = np.linalg.solve(covariance[np.ix_(~gappy, ~gappy)], across)
    covariance, precision = covariance[cells] - across.T @ slopes, precision[cells]
    means, lost = values[:, ~gappy] @ slopes, np.isnan(values[:, gappy])
    expected = np.where(lost, 0, values[:, gappy] - means)
    sparse = 2 * lost.sum(axis=1) > len(covariance)
    dense = lost.any(axis=1) & ~sparse
    solved, doubt = _solve_within(precision, lost[dense], expected[dense] @ precision, doubts)
    expected[dense] -= solved
    if sparse.any():
        solved, known = _solve_within(covariance, ~lost[sparse], expected[sparse], doubts)
        expected[sparse] = solved @ covariance
        if doubts:
            doubt += sparse.sum() * covariance - covariance @ known @ covariance
    filled[:, gappy], total[cells] = means + expected, doubt
    return filled, total


def _solve_within(
    matrix: np.ndarray, mask: np.ndarray, sides: np.ndarray, inverses: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's solution within its own part of the matrix; and the sum of those inverses."""
    solved, total = np.zeros(sides.shape), np.zeros(matrix.size)
    for rows in _batches(mask.sum(axis=1)):
        places = np.nonzero(mask[rows])[1].reshape(len(rows), -1)
        cells = places[:, :, None] * len(matrix) + places[:, None]
        parts, own = matrix.take(cells), sides[rows[:, None], places][..., None]
        if inverses:
            parts = np.linalg.inv(parts)
            total += np.bincount(cells.ravel(), parts.ravel(), matrix.size)
        solution = parts @ own if inverses else np.linalg.solve(parts, own)
        solved[rows[:, None], places] = solution[..., 0]
    return solved, total.reshape(matrix.shape)


def _batches(sizes: np.ndarray, sides: int = 0) -> Iterator[np.ndarray]:
    for size in np.unique(sizes[sizes > 0]):
        rows = np.flatnonzero(sizes == size)
        cells = len(rows) * size * (size + sides)
        yield from np.array_split(rows, min(-(-cells // WORK_CELLS), len(rows)))
