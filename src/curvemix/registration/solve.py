"""Each curve's warp and heights, given the population: Gauss-Newton on a batch at once.

For channel c of a curve with clock g, y_c(t) = template_c(g(t); heights_c) + drift_c(t) + noise.
The clock's coefficients w, the heights, and the drift's coefficients are independent Gaussians.
The drift is linear and on the curve's own time, so it is eliminated first.

Each curve has a *scale* of its own, which multiplies the variances of all but its timing, gain and
level. Such a scale mixture is the usual robust form of a mixed model, as in a multivariate t.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from curvemix.linalg.bases import Subspace
from curvemix.linalg.batched import add_diagonal, invert
from curvemix.registration.noise import (
    LEAST_NOISE,
    likeliest_scale,
    likeliest_wild,
    medians,
    own_variances,
    stretch,
    wild_deviance,
)
from curvemix.registration.template import Template
from curvemix.registration.warps import NODES, Family, read_tables

# Limits on effort: a curve that needs more has no clear warp.
_HALVINGS = 6
_MOST_STEPS = 50
# A curve has settled when a step lowers its deviance by less than this.
_SETTLED = 1e-3


class Batch(NamedTuple):
    """Some curves, standardised, at shared (time,) or own (curve, time) times in [0, 1]."""

    rows: np.ndarray
    t: np.ndarray
    y: np.ndarray
    """(channel, curve, time), zero where not `seen`."""
    seen: np.ndarray
    clocks: np.ndarray
    """(curve, node): the tables that hold when the family has no coefficients."""
    scales: np.ndarray
    """(channel, curve)."""
    leeway: np.ndarray
    """(channel, curve): added to the variances of the gain and of the level."""

    def take(self, rows: np.ndarray) -> Batch:
        t, own = self.t if self.t.ndim == 1 else self.t[rows], np.s_[:, rows]
        rest = self.clocks[rows], self.scales[own], self.leeway[own]
        return Batch(self.rows[rows], t, self.y[own], self.seen[own], *rest)

    def without(self, wild: np.ndarray) -> Batch:
        return self._replace(y=self.y * ~wild, seen=self.seen & ~wild)

    def wild_deviance(self, kept: Batch) -> np.ndarray:
        """(curve,): that of the values which are not `kept`."""
        counts = (self.seen & ~kept.seen).sum(axis=2, keepdims=True)
        return wild_deviance(self.y, self.seen, counts).sum(axis=(0, 2))


@dataclass(frozen=True, eq=False)
class Channel:
    """One channel's template, and the variances of what departs from it."""

    template: Template
    gain: float
    turn: float
    drift: np.ndarray
    noise: float
    spreads: np.ndarray | None = None
    """By `stretch`, the `usual_spreads`. Not before format 3."""

    def usual(self, s: np.ndarray) -> np.ndarray:
        """How many times the `noise` a value must be allowed, at the template's times."""
        spreads = np.zeros(1) if self.spreads is None else self.spreads
        return np.maximum(spreads / self.noise, 1)[stretch(s, len(spreads))]

    def heights(self, scales: np.ndarray, leeway: np.ndarray) -> np.ndarray:
        """(curve, height) variances."""
        turns = np.outer(scales, np.full(self.template.size - 1, self.turn))
        return np.column_stack([self.gain + leeway, turns])

    def drifts(self, scales: np.ndarray, leeway: np.ndarray) -> np.ndarray:
        """(curve, mode) variances. The first mode is the level."""
        return np.column_stack([self.drift[0] + leeway, np.outer(scales, self.drift[1:])])


@dataclass(frozen=True, eq=False)
class Population:
    """All that the curves share. A curve's own *effects* are its w, then its heights."""

    family: Family
    timing: np.ndarray
    """The variances of w."""
    modes: Subspace
    """The drift's basis."""
    channels: Sequence[Channel]

    @property
    def size(self) -> int:
        """The number of a curve's effects."""
        return int(self.places[-1].stop)

    @property
    def places(self) -> list[slice]:
        """Where each channel's heights are among the effects."""
        ends = np.cumsum([self.family.size, *(own.template.size for own in self.channels)])
        return list(map(slice, ends[:-1], ends[1:]))

    def clocks(self, batch: Batch, effects: np.ndarray) -> np.ndarray:
        size = self.family.size
        return self.family.clocks(effects[:, :size] if size else batch.clocks)

    def clock(self, batch: Batch, effects: np.ndarray) -> np.ndarray:
        """(curve, time): the template's time at each point."""
        return read_tables(self.clocks(batch, effects), batch.t)

    def departures(self, batch: Batch, effects: np.ndarray, s: np.ndarray) -> list[np.ndarray]:
        """By channel, (curve, time): drift and noise, given the clock `s`."""
        parts = zip(self.channels, self.places, batch.y, batch.seen, strict=True)
        return [(y - own.template.curves(s, effects[:, at])) * seen for own, at, y, seen in parts]


class Step(NamedTuple):
    """The outcome of a Gauss-Newton step, with what learning the variances needs."""

    effects: np.ndarray
    fall: np.ndarray
    """(curve,): by how much the criterion fell."""
    criteria: np.ndarray
    """(curve,): where it ended, with the terms that scales and counts of values change."""
    deviance: float
    """Of the linearised model, with every effect integrated out."""
    df: np.ndarray
    """(curve, effect): the share of each one's prior variance that the data remove."""
    drift_df: np.ndarray
    """(channel, curve, mode): the same for the drifts."""


@dataclass(frozen=True, eq=False)
class Problem:
    """A batch under a population."""

    population: Population
    batch: Batch
    modes: np.ndarray
    """The drift's basis at the times."""
    variances: np.ndarray
    """(curve, effect)."""
    noises: np.ndarray
    """(channel, curve) variances."""
    ridges: np.ndarray
    """(channel, curve, mode): the noise's variance over the drift's."""
    inverses: list[np.ndarray]
    """By channel, (curve, mode, mode): the drift's posterior covariance over the noise's."""
    constant: float
    """The part of the deviance that no effect changes."""

    @classmethod
    def of(cls, population: Population, batch: Batch) -> Problem:
        modes = population.modes.evaluate(batch.t.ravel()).reshape(*batch.t.shape, -1)
        parts = list(zip(population.channels, batch.scales, batch.leeway, strict=True))
        timing = np.tile(population.timing, (len(batch.rows), 1))
        variances = np.hstack([timing, *(own.heights(*rest) for own, *rest in parts)])
        noises = np.array([own.noise * scales for own, scales, _ in parts])
        ridges = noises[..., None] / np.array([own.drifts(*rest) for own, *rest in parts])
        constant = np.vdot(batch.seen.sum(axis=2), np.log(noises)) - np.log(ridges).sum()
        constant += np.log(variances).sum() + np.square(np.log(batch.scales)).sum()
        inverses = []
        for ridge, seen in zip(ridges, batch.seen, strict=True):
            if batch.t.ndim == 2:
                inverse, volume = invert(add_diagonal((modes.mT * seen[:, None]) @ modes, ridge))
            elif seen.all():
                inverse, volume = _invert_alike(modes.T @ modes, ridge)
            else:
                grams = population.modes.grams(batch.t, seen.astype(float))
                inverse, volume = invert(add_diagonal(grams, ridge))
            inverses.append(inverse)
            constant += volume
        return cls(population, batch, modes, variances, noises, ridges, inverses, constant)

    def take(self, rows: np.ndarray) -> Problem:
        """Some of the curves. The `constant` is then no longer theirs."""
        return replace(
            self,
            batch=self.batch.take(rows),
            modes=self.modes if self.batch.t.ndim == 1 else self.modes[rows],
            variances=self.variances[rows],
            noises=self.noises[:, rows],
            ridges=self.ridges[:, rows],
            inverses=[own[rows] for own in self.inverses],
        )

    def departures(self, effects: np.ndarray) -> list[np.ndarray]:
        clock = self.population.clock(self.batch, effects)
        return self.population.departures(self.batch, effects, clock)

    def drift(self, channel: int, departure: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The drift's (curve, mode) coefficients, and each curve's weighted sum of squares."""
        projected = _times(departure[:, None], self.modes)
        drift = _times(projected, self.inverses[channel])[:, 0]
        squares = np.vecdot(departure, departure) - np.vecdot(drift, projected[:, 0])
        return drift, squares / self.noises[channel]

    def along(self, drift: np.ndarray) -> np.ndarray:
        """(curve, time) values of drifts."""
        return _times(drift[:, None], self.modes.mT)[:, 0]

    def criterion(self, effects: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """(curve,): minus twice the log posterior, under a prior with this `centre`."""
        squares = sum(self.drift(*pair)[1] for pair in enumerate(self.departures(effects)))
        return squares + ((effects - centre) ** 2 / self.variances).sum(axis=1)

    def step(self, effects: np.ndarray, centre: np.ndarray) -> Step:
        population, batch = self.population, self.batch
        size, variances = population.family.size, self.variances
        s = population.clock(batch, effects)
        rates = read_tables(population.family.derivatives(effects[:, :size]), batch.t)
        # The last row and column belong to the residual.
        products = np.zeros((len(s), population.size + 1, population.size + 1))
        couplings = []
        for c, (own, at) in enumerate(zip(population.channels, population.places, strict=True)):
            shape = own.template.at(s)
            level, gain = own.template.lines(shape, effects[:, at])
            columns = np.zeros((len(s), size + own.template.size + 1, s.shape[1]))
            np.multiply(rates, (gain * shape.slope)[:, None], out=columns[:, :size])
            own.template.fill_columns(shape, columns[:, size:-1])
            columns[:, -1] = batch.y[c] - level - gain * shape.value
            if not batch.seen[c].all():
                columns *= batch.seen[c][:, None]
            projected = _times(columns, self.modes)
            drifts = _times(projected, self.inverses[c])
            index = np.r_[:size, at, population.size]
            reduced = columns @ columns.mT - drifts @ projected.mT
            products[:, index[:, None], index] += reduced / self.noises[c, :, None, None]
            couplings.append((index[:-1], drifts[:, :-1]))
        covariance, log_determinant = invert(add_diagonal(products[:, :-1, :-1], 1 / variances))
        score = products[:, :-1, -1] - (effects - centre) / variances
        change = (covariance @ score[..., None])[..., 0]
        before = products[:, -1, -1] + ((effects - centre) ** 2 / variances).sum(axis=1)
        moved, after = self._descend(effects, change, centre, before)
        drift_df = np.ones_like(self.ridges)
        for c, (index, drifts) in enumerate(couplings):
            passed_on = ((covariance[:, index[:, None], index] @ drifts) * drifts).sum(axis=1)
            spread = self.inverses[c].diagonal(0, 1, 2) + passed_on / self.noises[c, :, None]
            drift_df[c] -= spread * self.ridges[c]
        df = 1 - covariance.diagonal(0, 1, 2) / variances
        spreads = batch.seen.sum(axis=2) * np.log(self.noises) + np.log(batch.scales) ** 2
        deviance = after.sum() + log_determinant + self.constant
        return Step(moved, before - after, after + spreads.sum(axis=0), deviance, df, drift_df)

    def drifts_and_errors(self, effects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(channel, curve, mode) coefficients, and the (channel, curve, time) noise beside them."""
        departures = self.departures(effects)
        drifts = np.array([self.drift(*pair)[0] for pair in enumerate(departures)])
        errors = [own - self.along(drift) for own, drift in zip(departures, drifts, strict=True)]
        return drifts, np.array(errors) * self.batch.seen

    def likeliest_scales(self, step: Step, drifts: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """(channel, curve), from the `drifts_and_errors` after a step."""
        population, (_, _, y, seen, *_), found = self.population, self.batch, []
        timing_df = step.df[:, : population.family.size].sum(axis=1) / len(y)
        for c, (own, at) in enumerate(zip(population.channels, population.places, strict=True)):
            squares = np.vecdot(errors[c], errors[c]) / own.noise
            squares += drifts[c, :, 1:] ** 2 @ (1 / own.drift[1:])
            squares += np.square(step.effects[:, at][:, 1:]).sum(axis=1) / own.turn
            df = seen[c].sum(axis=1) - timing_df - step.df[:, at.start] - step.drift_df[c, :, 0]
            sizes = own_variances(y[c], seen[c])
            least = LEAST_NOISE * sizes / own.noise
            found.append(np.maximum(likeliest_scale(squares, df, sizes), least))
        return np.array(found)

    def fitted(self, effects: np.ndarray, drifts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (curve, time) clocks, and the (channel, curve, time) fit, seen or not."""
        population, s = self.population, self.population.clock(self.batch, effects)
        fitted = [
            own.template.curves(s, effects[:, at]) + self.along(drift)
            for own, at, drift in zip(population.channels, population.places, drifts, strict=True)
        ]
        return s, np.array(fitted)

    def wild(self, whole: Batch, s: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        """(channel, curve, time): among all of the curves' values, `fitted` or not."""
        usual = np.array([own.usual(s) for own in self.population.channels])
        return likeliest_wild(whole.y, whole.seen, fitted, self.noises, self.quiet, usual)

    @property
    def quiet(self) -> np.ndarray:
        """The `noises`, but no more than is usual: wild values swell them, and would then hide."""
        return self.noises / np.maximum(self.batch.scales, 1)

    def bounded_search(self, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each curve's best w among the `candidates`, and the values that are far from that fit.

        The template gets a gain alone, by one reweighted step from 1. The errors are Cauchy, as
        that needs no verdict on each value (Lange, Little and Taylor 1989).
        """
        population, (_, t, y, seen, *_) = self.population, self.batch
        y, channels = (y - medians(y, seen)) * seen, population.channels
        noises = (self.quiet * [[own.usual(NODES).min()] for own in channels])[..., None]
        least, fitted = np.full(y.shape[1], np.inf), np.zeros_like(y)
        best = np.zeros((len(least), candidates.shape[1]))
        for w in candidates:
            s = population.clock(self.batch, np.tile(w, (len(np.atleast_2d(t)), 1)))
            value = np.array([own.template.at(s).value for own in population.channels])
            value = value - medians(value, seen)
            weighted = seen * value / (noises + (y - value) ** 2)
            value *= (np.vecdot(weighted, y) / (np.vecdot(weighted, value) + 1e-300)).clip(0)[
                ..., None
            ]
            loss = 2 * np.vecdot(np.log1p((y - value) ** 2 / noises), seen).sum(axis=0)
            better = (loss := loss + w**2 @ (1 / population.timing)) < least
            least[better], best[better], fitted[:, better] = loss[better], w, value[:, better]
        s = population.clock(self.batch, best)
        usual = np.array([own.usual(s) for own in population.channels])
        return best, likeliest_wild(y, seen, fitted, self.quiet, self.quiet, usual, wary=True)

    def _descend(
        self, effects: np.ndarray, change: np.ndarray, centre: np.ndarray, before: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Halve each curve's step until its criterion does not rise."""
        moved, after = effects.copy(), before.copy()
        rows, problem = np.arange(len(effects)), self
        for halvings in range(_HALVINGS):
            trial = effects[rows] + change[rows] / 2**halvings
            found = problem.criterion(trial, centre[rows])
            lower = found < before[rows]
            moved[rows[lower]], after[rows[lower]] = trial[lower], found[lower]
            if not len(rows := rows[found > before[rows] + _SETTLED]):
                break
            problem = self.take(rows)
        return moved, after

    def settle(self, effects: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """Step each curve to its posterior mode."""
        effects, rows, problem = effects.copy(), np.arange(len(effects)), self
        for _ in range(_MOST_STEPS):
            step = problem.step(effects[rows], centre[rows])
            effects[rows] = step.effects
            if not len(rows := rows[step.fall > _SETTLED]):
                break
            problem = self.take(rows)
        return effects

    def search(self, effects: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """Restart any curve that one of the `candidates` for w suits better than its own."""
        size, (_, t, y, seen, *_) = self.population.family.size, self.batch
        if not size:
            return effects
        whitened = [(own - self.along(self.drift(c, own)[0])) * seen[c] for c, own in enumerate(y)]
        best, effects = self._with_gain_alone(effects[:, :size], whitened)[0], effects.copy()
        for w in candidates:
            found, start = self._with_gain_alone(np.tile(w, (len(np.atleast_2d(t)), 1)), whitened)
            better = found < best
            effects[better], best[better] = start[better], found[better]
        return effects

    def _with_gain_alone(
        self, w: np.ndarray, whitened: Sequence[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """With the best upright multiple of the template: the criterion at w but for a constant,
        and the effects."""
        population, seen = self.population, self.batch.seen
        s, total = population.clock(self.batch, w), w**2 @ (1 / population.timing)
        effects = np.zeros_like(self.variances)
        effects[:, : w.shape[1]] = w
        for c, (own, at) in enumerate(zip(population.channels, population.places, strict=True)):
            value, prior = own.template.at(s).value, 1 / self.variances[:, at.start]
            weight = self.drift(c, value if seen[c].all() else value * seen[c])[1] + prior
            match = np.maximum(np.vecdot(whitened[c], value) / self.noises[c] + prior, 0)
            total, effects[:, at.start] = total - match**2 / weight, match / weight - 1
        return total, effects


def _invert_alike(gram: np.ndarray, ridges: np.ndarray) -> tuple[np.ndarray, float]:
    """As `invert`, by Sherman and Morrison's formula, if only the level's ridge differs."""
    (inverse,), log_determinant = invert(add_diagonal(gram[None], ridges.min(axis=0)))
    level, added = inverse[0], ridges[:, 0] - ridges[:, 0].min()
    change = np.multiply.outer(added / (1 + added * level[0]), np.outer(level, level))
    return inverse - change, len(ridges) * log_determinant + np.log1p(added * level[0]).sum()


def _times(stack: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """`stack @ matrices`, as one product if there is one matrix."""
    if matrices.ndim == 3 and len(matrices) > 1:
        return stack @ matrices
    rows = stack.reshape(-1, stack.shape[-1]) @ matrices.reshape(matrices.shape[-2:])
    return rows.reshape(*stack.shape[:-1], -1)
