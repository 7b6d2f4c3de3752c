"""Predicted curves and their errors, for the population and for known or new participants."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from curvemix.data import Curves
from curvemix.errors import DataError, first_few
from curvemix.inference.infer import Errors, Functional, Inference, Sampling, Spread, with_intervals
from curvemix.linalg.chunks import WORK_CELLS
from curvemix.linalg.grids import nearest
from curvemix.linalg.regressors import Regressors, times
from curvemix.regression.mixed.first_stage import MixedFit
from curvemix.regression.model import RegressionModel
from curvemix.terms.fill_error import fill_variance

# Standard errors are exact at up to this many distinct times, and beyond are the nearest one's.
_MOST_TIMES = 4000
# Small-sample corrections are exact for this many kinds of curve; others take the nearest's.
_MOST_ANCHORS = 32


@dataclass(frozen=True)
class _Query:
    """The flat points to predict at."""

    curve: np.ndarray
    t: np.ndarray
    channels: list[np.ndarray | None]
    nodes: np.ndarray
    node: np.ndarray
    """Each point's place among the `nodes`."""

    def part(self, points: slice) -> _Query:
        channels = [None if values is None else values[points] for values in self.channels]
        return _Query(self.curve[points], self.t[points], channels, self.nodes, self.node[points])


def predict(model: RegressionModel, new: Curves, random_effects: bool, level: float) -> Inference:
    """Predict on the link scale at every point of `new`; NaN where a predictor is missing."""
    design, columns = model.problem.design, model.problem.columns
    x = Regressors.of(design.encode(new), design.channel_of(), columns.transform)
    channels, (offset, _) = design.flat(new)
    curve, t = new.points()
    nodes = np.unique(t) if new.grid is None else new.grid
    if len(nodes) > _MOST_TIMES:
        nodes = np.linspace(nodes[0], nodes[-1], _MOST_TIMES)
    query = _Query(curve, t, channels, nodes, nearest(nodes, t))

    estimate, light, errors = _population(model.fit.sampling, x, query)
    random = _random_design(model, new) if random_effects and model.mixed else None
    if random and model.mixed and any(z.scalars.any() for z in random[1]):
        errors = errors._replace(variance=errors.variance + (estimate - light) ** 2)
        df = max(len(design.rows) - model.problem.units.count, 1)
        estimate, errors = _with_random(model.mixed, *random, x, query, estimate, errors, df)
        light = estimate
    if design.surfaces:
        sampling = model.fit.sampling
        coefficients = columns.transform @ sampling.estimate @ sampling.basis.evaluate(nodes).T
        if (fill := fill_variance(design, new, coefficients, nodes)) is not None:
            errors = errors._replace(variance=errors.variance + fill[curve, query.node])
    shift = 0.0 if offset is None else offset
    return with_intervals(estimate + shift, light + shift, errors, level)


def _population(
    sampling: Sampling, x: Regressors, query: _Query
) -> tuple[np.ndarray, np.ndarray, Errors]:
    """The population's curve at each point by the estimate and the light fit, and its errors."""
    basis, p = sampling.basis, len(sampling.light)
    fits = np.zeros((2, len(query.t)))
    for fit, coefficients in zip(fits, (sampling.estimate, sampling.light), strict=True):
        for channel, piece in x.pieces.items():
            values = basis.at_points(piece @ coefficients, query.curve, query.t)
            fit += times(values, query.channels[channel])

    rows, some = (
        basis.evaluate(query.nodes),
        query.part(slice(None, None, 1 + len(query.t) // WORK_CELLS)),
    )
    anchors = _anchors(x.at(some.curve, some.channels) if x.varying else x.scalars)
    functionals = (Functional(anchor, rows, query.nodes) for anchor in anchors)
    exact = [Spread(sampling, each).errors(rows, query.nodes) for each in functionals]
    variance, df, estimable = map(np.array, zip(*exact, strict=True))
    covariance = sampling.pointwise(rows)
    inflation = variance / np.einsum("ap,tpq,aq->at", anchors, covariance, anchors)
    pieces, step = [], max(1, WORK_CELLS // max(p**2, len(anchors)))
    for start in range(0, len(query.t), step):
        own = query.part(slice(start, start + step))
        columns = x.at(own.curve, own.channels)
        at = np.abs(np.nan_to_num(columns) @ anchors.T).argmax(axis=1), own.node
        plain = np.einsum("na,nab,nb->n", columns, covariance[own.node], columns)
        pieces.append((np.maximum(plain * inflation[at], 1e-300), df[at], estimable[at]))
    return fits[0], fits[1], Errors(*map(np.concatenate, zip(*pieces, strict=True)))


def _anchors(columns: np.ndarray) -> np.ndarray:
    """Directions among the rows, each the farthest from those before, until none is far."""
    size = np.linalg.norm(columns, axis=1, keepdims=True)
    directions = np.vstack(
        [(columns / np.maximum(size, 1e-300))[size[:, 0] > 0], np.eye(columns.shape[1])[:1]]
    )
    chosen: list[np.ndarray] = []
    nearness = np.zeros(max(len(directions) - 1, 1))
    while len(chosen) < max(_MOST_ANCHORS, 2 * columns.shape[1]) and nearness.min() < 1 - 1e-12:
        chosen.append(directions[nearness.argmin()])
        nearness = np.maximum(nearness, np.abs(directions[: len(nearness)] @ chosen[-1]))
    return np.array(chosen)


def _random_design(
    model: RegressionModel, new: Curves
) -> tuple[list[np.ndarray], list[Regressors]]:
    """Each factor's group codes (-1 if new) and standardised terms (zero if it is not named)."""
    assert model.mixed is not None
    structure, codes, terms = model.mixed.structure, [], []
    for factor, transform in zip(structure.factors, structure.transforms, strict=True):
        own, z = np.full(len(new), -1), np.zeros((len(new), len(transform)))
        if factor.named_in(new):
            own, z = factor.encode(new)
        codes.append(own)
        terms.append(Regressors.of(z, model.problem.design.channel_of(factor), transform))
    for a, (inner, outer) in enumerate(pairwise(structure.factors[: structure.n_nested])):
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
    mixed: MixedFit,
    codes: list[np.ndarray],
    terms: list[Regressors],
    x: Regressors,
    query: _Query,
    estimate: np.ndarray,
    population: Errors,
    known_df: float,
) -> tuple[np.ndarray, Errors]:
    """Known groups get their prediction and its error; new ones add the spread between groups."""
    structure, (variance, df, estimable) = mixed.structure, population
    tiers = structure.tiers_for(codes, terms, x)
    basis, predicted = mixed.predicted(tiers)
    for channel, own in predicted.items():
        values = basis.at_points(own, query.curve, query.t)
        estimate = estimate + times(values, query.channels[channel])

    known = np.any([own >= 0 for own in codes], axis=0)
    df = np.where(known[query.curve], known_df, df)
    width = structure.n_channels * structure.joint.size
    step = max(1, WORK_CELLS // (width * max(width, len(query.nodes))))
    for start in range(0, len(known), step):
        points = slice(*np.searchsorted(query.curve, [start, start + step]))
        some, curves = query.part(points), np.arange(start, min(start + step, len(known)))
        if known[curves].any():
            errors = mixed.prediction_errors([tier.take(curves) for tier in tiers], query.nodes)
            f = np.column_stack([times(np.ones(len(some.t)), values) for values in some.channels])
            error = np.einsum("nc,ncd,nd->n", f, errors[some.curve - start, some.node], f)
            variance[points] = np.where(known[some.curve], np.maximum(error, 0), variance[points])
    for tier, (own_codes, z) in enumerate(zip(codes, terms, strict=True)):
        fresh = ((own_codes < 0) & z.scalars.any(axis=1))[query.curve]
        if fresh.any():
            columns = z.at(query.curve, query.channels)[fresh]
            spread = mixed.pointwise_covariance(tier, query.nodes)[query.node[fresh]]
            variance[fresh] += np.einsum("na,nab,nb->n", columns, spread, columns)
            df[fresh] = np.minimum(df[fresh], max(len(structure.factors[tier].levels) - 1, 1))
    return estimate, Errors(variance + 1e-300, df, estimable | known[query.curve])
