"""Smooth each surface in both of its directions, given the errors that the units show.

The first fit treats a surface's columns like any others. REML that takes all points as independent
would mistake each curve's own slow noise for detail across the surface. So here the light fit is
refitted with the penalty v (a d + b r) on each coefficient, where d is its roughness across the
surface, r that over time, and v its design effect: its scores' variance over their information.
Fellner and Schall's update (Wood and Fasiolo 2017) finds the a and b of REML.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from curvemix.linalg.batched import add_diagonal, invert
from curvemix.linalg.grids import even_grid
from curvemix.linalg.mode_blocks import (
    from_blocks,
    in_parts,
    multiply,
    regroup,
    restrict,
    to_blocks,
    turned,
)
from curvemix.linalg.penalised_reml import NormalEquations
from curvemix.progress import Progress
from curvemix.regression.generalised import working_equations
from curvemix.regression.model import RegressionModel
from curvemix.regression.problem import Problem
from curvemix.terms.surfaces import Surface

# A limit on effort, far above what a converging fit needs.
_MOST_STEPS = 200
# Of the effective degrees of freedom.
_SETTLED = 5e-5
# A penalty that lets fewer of them through has reached infinity, as far as it matters.
_SPENT = 1e-6
# No step multiplies a penalty by more than 20, lest it leap over a finite optimum.
_LONGEST = 3.0
# With more coefficients, one step costs more than all of those that find a start.
_LARGE = 300
# Trial weights for each penalty, from halving its roughest coefficient to halving its smoothest.
_GRID = 12


def smoothed_by_reml(problem: Problem) -> list[Surface]:
    """The surfaces whose smoothing the user left open."""
    return [s for s in problem.design.surfaces if np.isnan(problem.smoothing[s.columns]).all()]


def least_squares_of(model: RegressionModel) -> tuple[NormalEquations, np.ndarray]:
    """The equations that take all points as independent, and each column's smoothing in them."""
    problem, equations = model.problem, model.problem.equations
    if model.mixed is None:
        return equations, model.fit.smoothing
    if not problem.family.gaussian:
        # The problem's own equations are those of the population-averaged fit.
        equations = working_equations(replace(problem, weights=problem.design.weights))
    return equations, model.mixed.ceiling * equations.information


def smooth_surfaces(model: RegressionModel) -> RegressionModel:
    """The model with new estimates of its surfaces. Errors and bands rest on the light fit."""
    problem, fit, mixed = model.problem, model.fit, model.mixed
    if not (chosen := smoothed_by_reml(problem)):
        return model
    equations, smoothing = least_squares_of(model)
    p, active = len(fit.edf), equations.active
    turn, inside, penalties = (
        np.eye(p),
        np.zeros(p, bool),
        np.zeros((len(chosen), 2, *active.shape)),
    )
    for surface, own in zip(chosen, penalties, strict=True):
        columns, inside[surface.columns] = surface.columns, True
        own[0, columns], turn[np.ix_(columns, columns)] = _across(model, surface)
        own[1, columns] = equations.roughness
    penalties = (penalties * active).reshape(-1, *active.shape)
    normal = turned(restrict(equations.normal, active), turn)
    effects = _design_effects(model, chosen, normal, turn)
    others = np.outer(smoothing * ~inside, equations.roughness) + ~active
    start = np.linalg.solve(turn, np.where(inside[:, None], fit.sampling.light, fit.coefficients))
    used, precision = penalties.any(axis=(1, 2)), _diagonal(normal, p) / effects
    weights = np.concatenate(
        [_search(start, precision, pair) for pair in np.split(penalties, len(chosen))]
    )
    reml = partial(_reml, others, start, effects, penalties[used])
    with Progress("Smoothing surfaces") as tick:
        if normal.shape[-1] > _LARGE and len(normal) == 1:
            # Modes are nearly uncorrelated even with gaps, so solving each alone comes close.
            weights[used] = reml(regroup(normal, active.shape[1]), weights[used], tick)[2]
        estimate, kept, weights[used] = reml(normal, weights[used], tick)
    estimate, edf = turn @ estimate, np.where(inside, (kept * active).sum(axis=1), fit.edf)
    if mixed is not None and mixed.smoothed is not None:
        mixed = replace(mixed, smoothed=mixed.smoothed + estimate - fit.coefficients)
    fit = replace(fit, sampling=replace(fit.sampling, estimate=estimate), edf=edf)
    return replace(model, fit=fit, mixed=mixed, surface_smoothing=weights.reshape(-1, 2))


def _across(model: RegressionModel, surface: Surface) -> tuple[np.ndarray, np.ndarray]:
    """The Demmler-Reinsch form of a surface's columns: their roughness, and the turn to them."""
    own = surface.columns
    products = model.problem.sums.xx.sum(axis=0)[np.ix_(own, own)]
    values = surface.functions(even_grid(*surface.domain)) * model.fit.transform[own, own]
    white = np.linalg.inv(np.linalg.cholesky(products / products.diagonal().mean())).T
    _, bends, turn = np.linalg.svd(np.diff(values @ white, 2, axis=0), full_matrices=False)
    # A straight line is left with rounding.
    straight = bends < 1e-10 * np.linalg.norm(values @ white)
    if straight.sum() > 1:  # set the constant apart from the slope, as rounding would not
        slopes = np.diff(values @ white @ turn[straight].T, axis=0)
        turn[straight] = np.linalg.svd(slopes, full_matrices=False)[2] @ turn[straight]
    return (bends * ~straight)[:, None] ** 2, white @ turn.T


def _design_effects(
    model: RegressionModel, surfaces: list[Surface], normal: np.ndarray, turn: np.ndarray
) -> np.ndarray:
    """(p, K) as the product of one effect for each column of a surface and one for each mode."""
    sampling, active = model.fit.sampling, model.problem.equations.active
    information = _diagonal(normal, len(turn))
    back, squares = np.linalg.inv(turn), information * sampling.rounding**2
    for sample in sampling.samples:
        for part in in_parts(sample.influence):
            scores = multiply(normal, back @ part)
            squares += np.einsum("gpk,gpk->pk", scores, scores)
    effects = np.ones(active.shape)
    for surface in surfaces:
        cells = np.ix_(surface.columns, active[surface.columns[0]])
        own, expected = squares[cells], information[cells] + 1e-9 * information[cells].max()
        by_mode = own.sum(axis=0) / expected.sum(axis=0)
        by_mode += 1e-12 * by_mode.max()
        effects[cells] = np.outer((own / by_mode).sum(axis=1) / expected.sum(axis=1), by_mode)
    return effects


def _diagonal(normal: np.ndarray, p: int) -> np.ndarray:
    return from_blocks(np.einsum("fii->fi", normal), p)


def _search(light: np.ndarray, precision: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """The best weights for two (p, K) penalties on a grid, if coefficients were independent.

    REML can have another optimum, at which a surface is straight one way and rough the other.
    """
    cells = penalties.any(axis=0) & (precision > 0)
    squares, precision, penalties = light[cells] ** 2, precision[cells], penalties[:, cells]
    grids = []
    for own in penalties:
        halving = precision[own > 0] / own[own > 0]
        grids.append(np.geomspace(halving.min(), halving.max(), _GRID) if own.any() else [0.0])
    pairs = np.array([*product(*grids)])
    variance = 1 / precision + 1 / (pairs @ penalties)
    return np.asarray(pairs[(np.log(variance) + squares / variance).sum(axis=1).argmin()])


def _reml(
    others: np.ndarray,
    start: np.ndarray,
    effects: np.ndarray,
    penalties: np.ndarray,
    normal: np.ndarray,
    weights: np.ndarray,
    tick: Progress,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The coefficients, the share of each that is kept, and the (n, p, K) penalties' weights."""
    previous, last, pace = np.zeros(start.shape), np.zeros(len(weights)), np.ones(len(weights))
    for _ in range(_MOST_STEPS):
        parts = weights[:, None, None] * penalties
        prior = parts.sum(axis=0)
        inverse = invert(add_diagonal(normal, to_blocks(others + effects * prior, len(normal))))[0]
        estimate = start - multiply(inverse, effects * prior * start)
        kept = from_blocks(np.einsum("fij,fij->fi", inverse, normal), len(start))
        if np.abs(kept - previous).sum() < _SETTLED * kept.sum():
            break
        spent = (parts / np.where(prior > 0, prior, 1) * np.maximum(kept, 0)).sum(axis=(1, 2))
        size = (parts * estimate**2).sum(axis=(1, 2))
        update = np.log((spent + 1e-300) / (size + 1e-300)) * (spent > _SPENT)
        # The update creeps, so it is stretched to where the last two would reach zero.
        shrunk = np.divide(update, last, out=np.zeros(len(last)), where=last != 0)
        pace = np.clip(pace / np.maximum(1 - shrunk, 0.5), 1, 1000)
        weights = weights * np.exp(np.clip(pace * update, -_LONGEST, _LONGEST))
        previous, last = kept, update
        tick()
    return estimate, kept, weights
