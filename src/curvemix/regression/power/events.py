"""An effect moves the mean of binary or count curves, and with it their noise."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from curvemix.inference.jackknife import ridge_inverse
from curvemix.linalg.regressors import Regressors
from curvemix.regression.influence import curve_moments, unit_information
from curvemix.regression.power.population import Population
from curvemix.regression.problem import Problem

# Among smaller effects on the link scale, a secant is the tangent.
_TINY = 1e-4


class Change(NamedTuple):
    """(bin,) multiples of the pilot's scores, which are linear in the link, in a new study."""

    signal: np.ndarray
    noise: np.ndarray
    """Of what units and trials add on the link scale."""
    sampling: np.ndarray
    """Of the variance of the family's own noise."""
    precision: np.ndarray


def sampling_variance(population: Population) -> np.ndarray:
    """(bin,) what the family's own noise gives the sum of the pilot's tested scores."""
    binned, axes, r = population.binned, population.axes, population.n_tested
    problem, precision = binned.model.problem, population.precision
    if problem.family.gaussian:
        return np.zeros(len(precision))
    total = axes.T @ unit_information(problem, problem.bins).total[binned.bins] @ axes
    return np.einsum("brr->b", precision @ ridge_inverse(total)[:, :r, :r] @ precision)


def change(population: Population, coefficients: np.ndarray) -> Change:
    """If the effect is the (p, bin) `coefficients`."""
    model, r, ones = population.binned.model, population.n_tested, np.ones(coefficients.shape[1])
    family = model.problem.family
    if family.gaussian:
        return Change(ones, ones, ones, ones)
    rows = _typical_rows(model.problem)
    x = rows.reshape(-1, rows.shape[-1]) @ population.axes
    old, new = map(family.inverse_link, links := _links(population, rows, coefficients))
    tested = x[:, :r] - x[:, r:] @ np.linalg.lstsq(x[:, r:], x[:, :r])[0]
    average = partial(np.average, axis=0, weights=np.square(tested).sum(axis=1))

    def information(mean: np.ndarray) -> np.ndarray:
        return 1 / average(1 / (family.slope(mean) * family.damping(mean)))

    before = information(old)
    if model.mixed is not None:
        # This test works at its own estimate, and so on the link scale.
        return Change(ones, ones, before / information(new), ones)
    # This one works at the null fit, and so sees differences between means.
    base = links[1] - (effects := tested @ coefficients[:r])
    least = _TINY * tested[:, :1] / np.abs(tested[:, 0]).max()
    effects = np.where(np.abs(effects).max(axis=0) < _TINY, least, effects)
    rise = family.inverse_link(base + effects) - family.inverse_link(base)
    secant = (effects * rise).sum(axis=0) / np.square(effects).sum(axis=0)
    null = (new - secant * effects).mean(axis=0)
    scale = family.damping(null) / before
    return Change(
        scale * secant,
        scale * np.sqrt(average(family.slope(new) ** 2)),
        scale**2 * before * average(family.slope(new) / family.damping(new)),
        scale * family.slope(null),
    )


def _typical_rows(problem: Problem) -> np.ndarray:
    """(copy, curve, p) the columns. Over the copies, curve predictors have the pilot's mean and
    covariance."""
    regressors = replace(problem.columns.regressors, fragile=False)
    if not regressors.varying:
        return problem.columns.x[None]
    n, count, _ = regressors.loadings.shape
    channels = Regressors(np.ones((n, count)), np.arange(count), np.eye(count))
    moments = curve_moments(problem, channels, problem.bins).sum(axis=(0, 1))
    mean = moments[0] / moments[0, 0]
    values, axes = np.linalg.eigh(moments / moments[0, 0] - np.outer(mean, mean))
    steps = (axes * np.sqrt(np.abs(values) * (len(mean) - 1))).T[1:]
    return np.einsum("kc,ncp->knp", mean + np.vstack([steps, -steps]), regressors.loadings)


def _links(
    population: Population, rows: np.ndarray, coefficients: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(row, bin) in the pilot and in the new study, with the other terms at their average."""
    binned = population.binned
    problem, fit, contrasts = binned.model.problem, binned.model.fit, binned.hypothesis.contrasts
    x = rows.reshape(-1, rows.shape[-1])
    old, new = (x @ population.axes @ own for own in (population.estimate, coefficients))
    average = partial(np.average, axis=0, weights=problem.design.weights)
    centre = average(rows.mean(axis=0))
    level = centre @ fit.coefficients @ problem.bin_rows[binned.bins].T
    level -= centre @ population.axes @ population.estimate
    # Reference levels keep their mean; so do curves at the mean of a numeric covariate.
    raw, moved = problem.design.x, population.axes @ (coefficients - population.estimate)
    levels = (
        np.isin(raw, (0, 1)).all(axis=0) & ~raw.all(axis=0) & (problem.design.channel_of() == 0)
    )
    shift = average(raw) * levels @ np.linalg.pinv(contrasts) @ contrasts @ fit.transform @ moved
    return level + old, level + shift + new
