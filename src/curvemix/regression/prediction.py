"""Predicted curves and their errors, for the population and for known or new participants."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from curvemix.data import Curves
from curvemix.errors import DataError, first_few
from curvemix.inference.estimate import Values
from curvemix.inference.uncertainty import Smoother
from curvemix.linalg.regressors import Regressors, times
from curvemix.regression.mixed.record import MixedFit
from curvemix.regression.record import RegressionModel

# Standard errors are exact at up to this many distinct times, and beyond are the nearest one's.
_MOST_TIMES = 4000
_CHUNK_CELLS = 2**21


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


def predict(model: RegressionModel, new: Curves, random_effects: bool) -> Values:
    """Predict on the link scale at every point of `new`; NaN where a predictor is missing."""
    design, columns = model.problem.design, model.problem.columns
    x = Regressors.of(design.encode(new), design.channel_of(), columns.transform)
    channels, (offset, _) = design.flat(new)
    curve, t = new.points()
    nodes = np.unique(t) if new.grid is None else new.grid
    if len(nodes) > _MOST_TIMES:
        nodes = np.linspace(nodes[0], nodes[-1], _MOST_TIMES)
    query = _Query(curve, t, channels, nodes, np.searchsorted((nodes[1:] + nodes[:-1]) / 2, t))

    smoothed = light = _population(model, model.smoothers[0], x, query)
    random = _random_design(model, new) if random_effects and model.mixed else None
    if random and model.mixed and any(z.scalars.any() for z in random[1]):
        df = max(len(model.units.codes) - model.units.count, 1)
        smoothed = light = _with_random(model.mixed, *random, x, query, smoothed, df)
    elif len(model.smoothers) > 1:
        light = _population(model, model.smoothers[-1], x, query)
    shift = 0.0 if offset is None else offset
    return Values(smoothed[0] + shift, smoothed[1], smoothed[2], light[0] + shift, *light[1:])


def _population(
    model: RegressionModel, smoother: Smoother, x: Regressors, query: _Query
) -> np.ndarray:
    """(3, point) estimates, standard errors and degrees of freedom of the population's curve."""
    uncertainty, modes = model.uncertainty, model.problem.spectrum.modes
    rows, p = modes.evaluate(query.nodes), len(smoother.coefficients)

    def exact(contrast: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return uncertainty.of([smoother], contrast)[0].standard_errors(rows, query.nodes)

    # Small-sample corrections are exact for each column, and blended for a combination.
    covariance = uncertainty.pointwise(smoother, rows)
    se, df = np.transpose([exact(column) for column in np.eye(p)], (1, 2, 0))
    by_column = np.stack([np.einsum("taa->ta", covariance), se**2, se**2 / df], axis=1)
    out = np.zeros((3, len(query.t)))
    for channel, piece in x.pieces.items():
        values = modes.at_points(piece @ smoother.coefficients, query.curve, query.t)
        out[0] += times(values, query.channels[channel])
    step = max(1, _CHUNK_CELLS // p**2)
    for start in range(0, len(query.t), step):
        own = query.part(slice(start, start + step))
        columns = x.at(own.curve, own.channels)
        variance = np.einsum("na,nab,nb->n", columns, covariance[own.node], columns)
        plain, corrected, noisy = np.einsum("nia,na->in", by_column[own.node], columns**2) + 1e-300
        out[1, start : start + step] = np.sqrt(np.maximum(variance * corrected / plain, 1e-300))
        out[2, start : start + step] = np.minimum(corrected / noisy, 1e7)
    if uncertainty.leverage is not None and not x.varying:
        # A level with one member has no spread of its own for a blend to scale up.
        lone = uncertainty.leverage.rests_on_one_unit(x.scalars)
        for row in np.unique(x.scalars[lone], axis=0):
            same = (x.scalars == row).all(axis=1)[query.curve]
            out[1:, same] = np.array(exact(row))[:, query.node[same]]
    return out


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
    population: np.ndarray,
    known_df: float,
) -> np.ndarray:
    """Known groups get their prediction and its error; new ones add the spread between groups."""
    structure, (estimate, se, df) = mixed.structure, population
    tiers = structure.tiers_for(codes, terms, x)
    for channel, own in structure.by_channel(mixed.predictor.random_part(tiers)).items():
        values = structure.joint.at_points(own, query.curve, query.t)
        estimate = estimate + times(values, query.channels[channel])

    variance, rows = se**2, structure.joint.evaluate(query.nodes)
    known = np.any([own >= 0 for own in codes], axis=0)
    df = np.where(known[query.curve], known_df, df)
    width = structure.n_channels * rows.shape[1]
    step = max(1, _CHUNK_CELLS // (width * max(width, len(rows))))
    for start in range(0, len(known), step):
        points = slice(*np.searchsorted(query.curve, [start, start + step]))
        some, curves = query.part(points), np.arange(start, min(start + step, len(known)))
        if known[curves].any():
            errors = mixed.posterior.variance([tier.take(curves) for tier in tiers], rows)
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
    return np.array([estimate, np.sqrt(variance), df])
