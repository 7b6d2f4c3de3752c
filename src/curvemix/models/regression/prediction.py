"""Predicted curves and their errors, for the population and for known or new participants."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from curvemix.data import Curves
from curvemix.errors import DataError, first_few
from curvemix.models.regression.record import RegressionModel
from curvemix.numerics.estimate import Values
from curvemix.numerics.time_sums import outer_rows
from curvemix.numerics.uncertainty import Smoother

# Standard errors are exact at up to this many distinct times, and interpolated beyond.
_MOST_TIMES = 2000
_CHUNK_CELLS = 2**22


def predict(model: RegressionModel, new: Curves, random_effects: bool) -> Values:
    """Predict at every point of `new`; the arrays are flat, and aligned with its points."""
    x = model.problem.design.encode(new) @ model.problem.columns.transform
    random = _random_design(model, new) if random_effects else ([], [])
    smoothed = _predict(model, model.smoothers[0], x, new, *random)
    if len(model.smoothers) == 1 or any(z.any() for z in random[1]):
        return Values(*smoothed, *smoothed)
    return Values(*smoothed, *_predict(model, model.smoothers[-1], x, new, [], []))


def _predict(
    model: RegressionModel,
    smoother: Smoother,
    x: np.ndarray,
    new: Curves,
    codes: list[np.ndarray],
    terms: list[np.ndarray],
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Estimates, standard errors and degrees of freedom under one smoother."""
    modes = model.problem.spectrum.modes
    curve, t = new.points()
    nodes = np.unique(t) if new.grid is None else new.grid
    if len(nodes) > _MOST_TIMES:
        nodes = np.linspace(nodes[0], nodes[-1], _MOST_TIMES)
    place = np.interp(t, nodes, np.arange(len(nodes)))
    left = np.minimum(place.astype(np.intp), max(len(nodes) - 2, 0))
    right = np.minimum(left + 1, len(nodes) - 1)
    nearest = np.rint(place).astype(np.intp)

    estimate = modes.at_points(x @ smoother.coefficients, curve, t)
    if codes:
        assert model.mixed is not None
        own = model.mixed.predicted(codes, terms)
        estimate += model.mixed.structure.modes.at_points(own, curve, t)

    population = _Population(model, smoother, nodes)
    se, df = np.empty(len(t)), np.empty(len(t))
    step = max(1, _CHUNK_CELLS // max(len(nodes), modes.size**2, x.shape[1] ** 2))
    for start in range(0, len(x), step):
        rows = slice(start, start + step)
        variance, noisiness = population.errors(x[rows])
        if codes:
            chunk = [c[rows] for c in codes], [z[rows] for z in terms]
            variance, noisiness = _with_random(model, *chunk, x[rows], nodes, variance, noisiness)
        mine = slice(*np.searchsorted(curve, [start, start + step]))
        before, after = (variance[curve[mine] - start, side[mine]] for side in (left, right))
        se[mine] = np.sqrt(before + (place[mine] - left[mine]) * (after - before))
        df[mine] = 1 / noisiness[curve[mine] - start, nearest[mine]]
    return estimate, se, df


class _Population:
    """The errors of the population's curve for any design row, at fixed times."""

    def __init__(self, model: RegressionModel, smoother: Smoother, t: np.ndarray) -> None:
        self.uncertainty, self.smoother, self.t = model.uncertainty, smoother, t
        self.rows = model.problem.spectrum.modes.evaluate(t)
        self.covariance = self.uncertainty.pointwise(smoother, self.rows)
        # Small-sample corrections are exact for each column, and blended for a row.
        columns = [self._exact(column) for column in np.eye(len(smoother.coefficients))]
        self.plain = np.einsum("taa->at", self.covariance)
        self.corrected = np.array([variance for variance, _ in columns])
        self.noisiness = np.array([variance * noisiness for variance, noisiness in columns])

    def _exact(self, row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        se, df = self.uncertainty.of([self.smoother], row)[0].standard_errors(self.rows, self.t)
        return se**2, 1 / df

    def errors(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(row, time) variance, and the reciprocal of its degrees of freedom."""
        variance = outer_rows(x) @ self.covariance.reshape(len(self.covariance), -1).T
        corrected = x**2 @ self.corrected + 1e-300
        variance = np.maximum(variance * (corrected / (x**2 @ self.plain + 1e-300)), 1e-300)
        noisiness = np.maximum(x**2 @ self.noisiness / corrected, 1e-7)
        if self.uncertainty.leverage is not None:
            # A level with one member has no spread of its own for a blend to scale up.
            lone = self.uncertainty.leverage.rests_on_one_unit(x)
            for row in np.unique(x[lone], axis=0):
                same = (x == row).all(axis=1)
                variance[same], noisiness[same] = self._exact(row)
        return variance, noisiness


def _random_design(
    model: RegressionModel, new: Curves
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Each factor's group codes (-1 if new) and standardised terms (zero if it is not named)."""
    codes, terms = [], []
    if model.mixed is not None:
        structure = model.mixed.structure
        for factor, transform in zip(structure.factors, structure.transforms, strict=True):
            if factor.named_in(new):
                own, z = factor.encode(new)
            else:
                own, z = np.full(len(new), -1), np.zeros((len(new), len(transform)))
            codes.append(own)
            terms.append(z @ transform)
        for a, (inner, outer) in enumerate(pairwise(structure.factors)):
            parent = np.empty(len(inner.levels), np.intp)
            parent[inner.codes] = outer.codes
            stray = np.flatnonzero((codes[a] >= 0) & (parent[codes[a]] != codes[a + 1]))
            if len(stray):
                raise DataError(
                    f"{len(stray)} new curves ({first_few(new.labels(stray))}) name a fitted level "
                    f"of {inner.factor!r} without the {outer.factor!r} that it lies in. Give that "
                    f"too, or a new label for {inner.factor!r}."
                )
    return codes, terms


def _with_random(
    model: RegressionModel,
    codes: list[np.ndarray],
    terms: list[np.ndarray],
    x: np.ndarray,
    t: np.ndarray,
    variance: np.ndarray,
    noisiness: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Known groups get their prediction error; new ones add the spread between groups."""
    mixed = model.mixed
    assert mixed is not None
    rows = mixed.structure.joint.evaluate(t)
    known = codes[-1] >= 0
    weights = [z * (own >= 0)[:, None] for own, z in zip(codes, terms, strict=True)]
    variance = np.where(
        known[:, None], mixed.posterior.variance(codes, [*weights, x], rows), variance
    )
    noisiness = np.where(
        known[:, None], 1 / max(len(model.units.codes) - model.units.count, 1), noisiness
    )
    for tier, (own, z) in enumerate(zip(codes, terms, strict=True)):
        z = z * (own < 0)[:, None]
        if z.any():
            spread = np.einsum("na,tab,nb->nt", z, mixed.pointwise_covariance(tier, t), z)
            df = max(len(mixed.structure.factors[tier].levels) - 1, 1)
            noisiness = np.where(z.any(axis=1)[:, None], np.maximum(noisiness, 1 / df), noisiness)
            variance = variance + spread
    return variance, noisiness
