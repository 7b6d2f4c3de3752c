"""The population: its templates, and its variances by linearised maximum likelihood."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from curvemix.linalg.bases import SplineBasis, Subspace
from curvemix.linalg.grids import evenly_chosen
from curvemix.registration.noise import (
    LEAST_NOISE,
    LEAST_VARIANCE,
    likeliest_scale,
    own_variances,
    usual_spreads,
)
from curvemix.registration.solve import Batch, Channel, Population, Problem
from curvemix.registration.template import Template, TemplateSums
from curvemix.registration.warps import Family, Given

# Fits that settle take 10 to 30 rounds.
MOST_ROUNDS = 100
# On real curves, the deviance can rise for a round or two and then fall further.
_PATIENCE = 4
# Rounds stop when the deviance has fallen by less than this for each curve.
_TOLERANCE = 0.02
# The variance of a warp's k-th coefficient is proportional to k to minus one of these powers.
_DECAYS = np.linspace(0, 10, 101)[:, None]
# Starting points for the first coefficient, in its SDs.
_STARTS = np.linspace(-5, 5, 21)
# So many of the curves' own warps join them.
_EXEMPLARS = 24
# Curves are restarted while the template is still sharpening.
_SEARCHED_ROUNDS = (1, 2, 4, 8)


@dataclass(frozen=True, eq=False)
class State:
    """A population, and each curve's effects and scales under it."""

    population: Population
    effects: np.ndarray
    scales: np.ndarray
    """(channel, curve)."""
    kept: Sequence[Batch]
    """The curves, without their wild values."""
    deviance: float = np.inf
    converged: bool = False
    flexibility: float = 0.0
    """The effective degrees of freedom in a curve's warp."""

    def with_family(self, family: Family) -> State:
        """A start for other warps, with every coefficient at zero."""
        timing = family.spread**2 / np.arange(1, family.size + 1) ** 6.0
        heights = self.effects[:, self.population.family.size :]
        population = replace(self.population, family=family, timing=timing)
        effects = np.pad(heights, ((0, 0), (family.size, 0)))
        return State(population, effects, self.scales, self.kept)

    def candidates(self) -> np.ndarray:
        """(start, coefficient): warps from which to search for any curve's."""
        w = self.effects[:, : self.population.family.size]
        return (
            np.vstack([_starts(self.population), evenly_chosen(w, _EXEMPLARS)]) if w.size else w[:1]
        )


def first_state(batches: Sequence[Batch], basis: SplineBasis, modes: Subspace) -> State:
    """Curves at their given clocks, with their mean shape as the template.

    The drift starts as little more than a level, so that warps and heights have the first claim.
    """
    drift = np.full(modes.size - 1, 1e-4)
    count, empty = sum(len(own.rows) for own in batches), Template(basis, np.zeros(basis.size), 0)
    drifts = np.zeros((len(batches[0].y), count, modes.size))
    sizes = np.zeros(drifts.shape[:2])
    for rows, _, y, seen, *_ in batches:
        points = seen.sum(axis=2)
        drifts[:, rows, 0] = y.sum(axis=2) / np.maximum(points, 1)
        variances = own_variances(y, seen)
        sizes[:, rows] = np.sqrt(likeliest_scale(points * variances, points - 1, variances))
    gains, typical = sizes / sizes.mean(axis=1, keepdims=True), np.median(sizes, axis=1)
    drifts -= gains[..., None] * drifts.mean(axis=1, keepdims=True)
    channels = [
        Channel(
            empty, 0.1 + gain.var(), 0.1 * size**2, np.append(1, size**2 * drift), 0.1 * size**2
        )
        for gain, size in zip(gains, typical, strict=True)
    ]
    population = Population(Given(), np.zeros(0), modes, channels)
    effects = np.zeros((count, population.size))
    effects[:, [at.start for at in population.places]] = gains.T - 1
    state = State(population, effects, (sizes / typical[:, None]) ** 2, batches)
    return _with_templates(state, drifts)


def _starts(population: Population) -> np.ndarray:
    return np.outer(_STARTS, np.eye(population.family.size)[0] * np.sqrt(population.timing[0]))


def learn(
    state: State, wholes: Sequence[Batch] | None, tick: Callable[[], None], rival: float = np.inf
) -> State:
    """`improve` until the deviance settles.

    Gives up if, at its present pace, the deviance could not fall to a `rival`'s. Rounds need not
    descend: on sparse curves, warps and template can go on to line up noise. So the best is kept.
    """
    best, best_round = replace(state, deviance=np.inf), 0
    for count in range(1, MOST_ROUNDS + 1):
        before, state = state.deviance, improve(state, wholes, count in _SEARCHED_ROUNDS, tick)
        pace = abs(before - state.deviance)
        if state.deviance < best.deviance + _TOLERANCE * len(state.effects):
            best, best_round = state, count
        if pace < _TOLERANCE * len(state.effects) or count == best_round + _PATIENCE:
            return replace(best, converged=True)
        if state.deviance - pace * (MOST_ROUNDS - count) > rival:
            break
    return best


def improve(
    state: State, wholes: Sequence[Batch] | None, search: bool, tick: Callable[[], None]
) -> State:
    """Update the curves' effects, the variances and the templates in turn. Given the `wholes` of
    the curves, also which values are wild: classification EM (Celeux and Govaert 1992)."""
    population, effects = state.population, state.effects.copy()
    count, channels = len(effects), population.channels
    drifts = np.zeros((len(channels), count, population.modes.size))
    steps, (scales, squares, points, sizes) = [], np.zeros((4, len(channels), count))
    fits, search = [], search and population.family.size > 0
    for batch in state.kept:
        rows = batch.rows
        problem = Problem.of(population, batch._replace(scales=state.scales[:, rows]))
        own = problem.search(effects[rows], _starts(population)) if search else effects[rows]
        steps.append(step := problem.step(own, np.zeros_like(own)))
        effects[rows] = step.effects
        drifts[:, rows], errors = problem.drifts_and_errors(step.effects)
        scales[:, rows] = problem.likeliest_scales(step, drifts[:, rows], errors)
        squares[:, rows], points[:, rows] = np.vecdot(errors, errors), batch.seen.sum(axis=2)
        sizes[:, rows] = own_variances(batch.y, batch.seen)
        if wholes:
            fits.append((problem, *problem.fitted(step.effects, drifts[:, rows])))
        tick()
    scales /= np.median(scales, axis=1, keepdims=True)
    kept = state.kept
    if wholes:
        channels, kept = _without_wild(population, wholes, fits)
    size, updated = population.family.size, []
    effects[:, :size] -= effects[:, :size].mean(axis=0)

    # Each variance is a sum of squares over its effective degrees of freedom (MacKay 1992).
    df = np.sum([step.df.sum(axis=0) for step in steps], axis=0)
    drift_df = np.sum([step.drift_df.sum(axis=1) for step in steps], axis=0)
    for c, (channel, at) in enumerate(zip(channels, population.places, strict=True)):
        gains = 1 + effects[:, at.start]
        height_sums = _centre(effects[:, at], gains, scales[c])
        drift_sums = _centre(drifts[c], gains, scales[c])
        used = drift_df[c].sum() + df[at].sum() + df[:size].sum() / len(channels)
        noise = _ratio(squares[c] @ (1 / scales[c]), points[c].sum() - used)
        updated.append(
            Channel(
                channel.template,
                float(_ratio(height_sums[0], df[at][0])),
                float(_ratio(height_sums[1:].sum(), df[at][1:].sum())),
                _ratio(drift_sums, drift_df[c]),
                max(float(noise), LEAST_NOISE * float(np.median(sizes[c] / scales[c]))),
                channel.spreads,
            )
        )
    timing = _decaying(np.square(effects[:, :size]).sum(axis=0), df[:size])
    population = replace(population, timing=timing, channels=updated)
    deviance = sum(step.deviance for step in steps)
    deviance += sum(own.sum() for own in map(Batch.wild_deviance, wholes or (), state.kept))
    state = State(population, effects, scales, kept, deviance, flexibility=df[:size].sum() / count)
    return _with_templates(state, drifts)


def _without_wild(
    population: Population,
    wholes: Sequence[Batch],
    fits: Sequence[tuple[Problem, np.ndarray, np.ndarray]],
) -> tuple[list[Channel], list[Batch]]:
    """The channels with new spreads, and the values that are not wild by those."""
    pairs, channels = list(zip(wholes, fits, strict=True)), []
    for c, channel in enumerate(population.channels):
        parts = []
        for whole, (problem, s, fitted) in pairs:
            errors = (whole.y[c] - fitted[c]) / np.sqrt(problem.batch.scales[c, :, None])
            parts.append([own[whole.seen[c]] for own in (whole.y[c], errors, s)])
        y, errors, s = np.hstack(parts)
        spreads = usual_spreads(y, errors, s, population.modes.size // 2)
        channels.append(replace(channel, spreads=spreads))
    judge = replace(population, channels=channels)
    return channels, [
        whole.without(replace(problem, population=judge).wild(whole, s, fitted))
        for whole, (problem, s, fitted) in pairs
    ]


def _centre(parts: np.ndarray, gains: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Take from heights or drifts, in place, what all curves share, which is the template's.

    Gives their sums of squares, at a scale of 1. The first part, a gain or level, has no scale.
    """
    weights = gains / scales
    shared = np.append(parts[:, 0].sum() / gains.sum(), weights @ parts[:, 1:] / (weights @ gains))
    parts -= np.outer(gains, shared)
    return np.append(parts[:, 0] @ parts[:, 0], 1 / scales @ parts[:, 1:] ** 2)


def _ratio(squares: np.ndarray, df: np.ndarray) -> np.ndarray:
    return np.maximum(squares / np.maximum(df, 1e-8), LEAST_VARIANCE)


def _decaying(squares: np.ndarray, df: np.ndarray) -> np.ndarray:
    """The power law that best fits these variances."""
    if not len(squares):
        return squares
    shapes = np.arange(1, len(squares) + 1) ** -_DECAYS
    variances = shapes * _ratio((squares / shapes).sum(axis=1), df.sum())[:, None]
    return variances[(np.log(variances) @ df + (squares / variances).sum(axis=1)).argmin()]


def _with_templates(state: State, drifts: np.ndarray) -> State:
    """Smooth what is left of the curves without their warps, heights and drifts."""
    population = state.population
    sums = [TemplateSums(own.template.basis) for own in population.channels]
    for batch in state.kept:
        s = population.clock(batch, state.effects[batch.rows])
        for c, departure in enumerate(population.departures(batch, state.effects[batch.rows], s)):
            value = population.channels[c].template.at(s).value
            residual = departure - population.modes.combine(batch.t, drifts[c, batch.rows])
            gain = 1 + state.effects[batch.rows, population.places[c].start, None]
            weight = batch.seen[c] * gain / state.scales[c, batch.rows, None]
            error = departure - drifts[c, batch.rows, :1]
            sums[c].add(s, weight * gain, weight * (gain * value + residual), weight * error)
    channels, effects = [], [state.effects[:, : population.family.size]]
    for own, at, total in zip(population.channels, population.places, sums, strict=True):
        channels.append(replace(own, template=total.smooth()))
        effects.append(own.template.carry(state.effects[:, at], channels[-1].template))
    population = replace(population, channels=channels)
    return replace(state, population=population, effects=np.hstack(effects))
