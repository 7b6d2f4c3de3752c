"""Predicted curves and their errors, for the population and for known or new participants."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from curvemix.data import Curves
from curvemix.models.regression.record import RegressionModel

# Standard errors are exact at up to this many distinct times, and interpolated beyond.
_MOST_TIMES = 2000
_CHUNK_CELLS = 2**22


@dataclass(frozen=True)
class Prediction:
    """Flat arrays, aligned with the points of the curves asked for."""

    estimate: np.ndarray
    se: np.ndarray
    df: np.ndarray


def predict(model: RegressionModel, new: Curves, random_effects: bool) -> Prediction:
    """Predict at every point of `new`."""
    problem = model.problem
    x = problem.design.encode(new) @ problem.columns.transform
    curve, t = new.points()
    nodes = np.unique(t)
    if len(nodes) > _MOST_TIMES:
        nodes = np.linspace(nodes[0], nodes[-1], _MOST_TIMES)
    place = np.interp(t, nodes, np.arange(len(nodes)))
    left = np.minimum(place.astype(np.intp), max(len(nodes) - 2, 0))
    right = np.minimum(left + 1, len(nodes) - 1)

    estimate = problem.spectrum.modes.at_points(x @ model.coefficients, curve, t)
    codes, terms = _random_design(model, new) if random_effects else ([], [])
    if codes:
        assert model.mixed is not None
        own = model.mixed.predicted(codes, terms)
        estimate += model.mixed.structure.modes.at_points(own, curve, t)

    population = _Population(model, nodes)
    se, df = np.empty(len(t)), np.empty(len(t))
    step = max(1, _CHUNK_CELLS // max(len(nodes), problem.spectrum.modes.size**2))
    for start in range(0, len(x), step):
        rows = slice(start, start + step)
        variance, noisiness = population.errors(x[rows])
        if codes:
            chunk = [c[rows] for c in codes], [z[rows] for z in terms]
            variance, noisiness = _with_random(model, *chunk, x[rows], nodes, variance, noisiness)
        mine = slice(*np.searchsorted(curve, [start, start + step]))
        before, after = (variance[curve[mine] - start, side[mine]] for side in (left, right))
        se[mine] = np.sqrt(before + (place[mine] - left[mine]) * (after - before))
        df[mine] = 1 / noisiness[curve[mine] - start, left[mine]]
    return Prediction(estimate, se, df)


class _Population:
    """The errors of the population's curve for any design row, at fixed times."""

    def __init__(self, model: RegressionModel, t: np.ndarray) -> None:
        uncertainty, rows = model.uncertainty, model.problem.spectrum.modes.evaluate(t)
        p, size = model.coefficients.shape
        smoother = model.smoothers[0]
        joint = uncertainty.joint(smoother)
        self.covariance = np.stack(
            [
                np.einsum("tbk,tk->tb", (rows @ a).reshape(-1, p, size), rows)
                for a in np.split(joint, p)
            ],
            axis=1,
        )
        # Small-sample corrections are exact for each column, and blended for a row.
        columns = [
            uncertainty.of([smoother], column)[0].standard_errors(rows, t) for column in np.eye(p)
        ]
        self.plain = np.einsum("taa->at", self.covariance)
        self.corrected = np.array([se**2 for se, _ in columns])
        self.noisiness = np.array([se**2 / df for se, df in columns])

    def errors(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(row, time) variance, and the reciprocal of its degrees of freedom."""
        products = (x[:, :, None] * x[:, None, :]).reshape(len(x), -1)
        variance = np.maximum(products @ self.covariance.reshape(len(self.covariance), -1).T, 0)
        corrected = x**2 @ self.corrected + 1e-300
        inflation = corrected / (x**2 @ self.plain + 1e-300)
        return variance * inflation, np.maximum(x**2 @ self.noisiness / corrected, 1e-7)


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
