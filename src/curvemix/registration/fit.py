"""From curves to a fitted registration, and from that to any curves' warps."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from curvemix.errors import DataError, FitWarning, ModelError, warn
from curvemix.linalg.bases import SplineBasis
from curvemix.progress import Progress
from curvemix.registration.landmarks import read_landmarks
from curvemix.registration.learn import MOST_ROUNDS, State, improve, learn
from curvemix.registration.noise import medians
from curvemix.registration.solve import Batch, Population, Problem
from curvemix.registration.start import HEIGHTS, resumed, rough_fit
from curvemix.registration.warps import (
    NODES,
    Family,
    Given,
    Warps,
    invert_tables,
    spline_modes,
    through_landmarks,
)
from curvemix.terms import Design

# With fewer, there is no variance of timing to estimate, or no shape to align.
_LEAST_CURVES, _LEAST_TIMES = 3, 5
# The template has a spline for every two times, and the drift a mode for every three, up to these.
_MOST_SPLINES, _MOST_MODES = 120, 40
# A template that uses this share of its splines' freedom gets twice as many.
_SATURATED = 0.9
# A random sample with this many curves and points fixes a template far better than any one warp.
_SAMPLED_CURVES, _SAMPLED_POINTS = 500, 2**18
# A curve is searched again while its wild values change, or its scale does by this factor.
_NEW_SCALE, _MOST_SEARCHES = 2, 8


@dataclass(frozen=True, eq=False)
class Scaling:
    """Takes time to [0, 1], and each channel to mean 0 and an SD of 1 within curves."""

    start: float
    span: float
    centres: np.ndarray
    spreads: np.ndarray

    @classmethod
    def of(cls, design: Design, blocks: Iterable[np.ndarray]) -> Scaling:
        """From (channel, curve, time) values."""
        (start, stop), names = design.data.domain, design.responses
        count, total, squares = np.zeros((3, len(names)))
        for y in blocks:
            counts, sums = (~np.isnan(y)).sum(axis=2), np.nansum(y, axis=2)
            squares += np.nansum((y - (sums / np.maximum(counts, 1))[..., None]) ** 2, axis=(1, 2))
            count, total = count + counts.sum(axis=1), total + sums.sum(axis=1)
        centres, spreads = total / np.maximum(count, 1), np.sqrt(squares / np.maximum(count, 1))
        if (flat := spreads <= 1e-13 * np.abs(centres)).any():
            raise DataError(
                f"{names[flat.argmax()]!r} does not vary along any curve, so it has no timing. "
                "Register a variable that does."
            )
        return cls(start, stop - start, centres, spreads)

    def inward(self, t: np.ndarray) -> np.ndarray:
        return (t - self.start) / self.span

    def outward(self, t: np.ndarray) -> np.ndarray:
        return self.start + self.span * t

    def batches(self, design: Design, chosen: np.ndarray, clocks: np.ndarray) -> Iterator[Batch]:
        """The `chosen` among the curves used, of which `clocks` has a row for each."""
        places = np.arange(len(chosen))
        for rows, t, values in design.data.blocks(design.responses, design.rows[chosen]):
            y = (np.stack(values) - self.centres[:, None, None]) / self.spreads[:, None, None]
            seen, own = ~np.isnan(y), clocks[chosen[rows]]
            ones = np.ones(y.shape[:2])
            yield Batch(
                places[rows], self.inward(t), np.where(seen, y, 0), seen, own, ones, 0 * ones
            )

    def values(self, batch: Batch) -> np.ndarray:
        """In the data's units, with NaN where not seen."""
        y = np.where(batch.seen, batch.y, np.nan)
        return self.centres[:, None, None] + self.spreads[:, None, None] * y


def point_keys(curve: np.ndarray, t: np.ndarray) -> np.ndarray:
    """One number for each pair of a curve and a scaled time."""
    return np.asarray(curve + 1j * t)


class Placed(NamedTuple):
    """What was found for each of some curves."""

    effects: np.ndarray
    drifts: np.ndarray
    """(channel, curve, mode)."""
    tables: np.ndarray
    """(curve, node): the warps, before they are centred."""
    scales: np.ndarray
    """(channel, curve)."""
    leeway: np.ndarray
    """(channel, curve), in the fits that found the warps."""
    wild: list[np.ndarray]
    """By channel, the `point_keys` of the values that were left out."""


@dataclass(frozen=True, eq=False)
class Aligner:
    """All that it takes to find a curve's warp."""

    scaling: Scaling
    population: Population
    landmarks: tuple[str, ...]
    targets: np.ndarray
    """The landmarks' mean times, scaled."""
    candidates: np.ndarray
    """(start, coefficient)."""
    robust: bool = True
    """Whether curves have their own scales, and wild values are left out. Not in format 1."""

    def place(self, design: Design) -> Placed:
        population, count = self.population, len(design.rows)
        tables, clocks = _given(design, self.scaling, self.landmarks, self.targets)
        size, effects = population.family.size, np.zeros((count, population.size))
        drifts = np.zeros((len(population.channels), count, population.modes.size))
        scales, leeway = np.zeros((2, *drifts.shape[:2]))
        given, wild = replace(population, family=Given(), timing=np.zeros(0)), []
        with Progress("Aligning curves", count) as tick:
            for whole in self.scaling.batches(design, np.arange(count), clocks):
                problem, own = self._search(whole)
                batch, rows = problem.batch, whole.rows
                scales[:, rows], leeway[:, rows] = batch.scales, batch.leeway
                keys = point_keys(rows[:, None], batch.t)
                wild.append([keys[lost] for lost in whole.seen & ~batch.seen])
                if size:
                    # Shrinking would leave part of any difference in timing in the aligned curves.
                    # A second fit, shrunk towards the first, squares that part (Tukey's twicing).
                    effects[rows] = own = problem.settle(own, own)
                    batch = batch._replace(clocks=population.clocks(batch, own))
                    tables[rows] = invert_tables(batch.clocks, NODES)
                # Given the warps, heights have no leeway, or noise would pass for height.
                problem = Problem.of(given, batch._replace(leeway=whole.leeway))
                heights = np.zeros_like(own[:, size:])
                for _ in range(2):  # heights are linear, so each fit is one step
                    heights = problem.step(heights, heights).effects
                effects[rows, size:] = heights
                drifts[:, rows] = problem.drifts_and_errors(heights)[0]
                tick(len(rows))
        left_out = [np.concatenate(own) for own in zip(*wild, strict=True)]
        return Placed(effects, drifts, tables, scales, leeway, left_out)

    def _search(self, whole: Batch) -> tuple[Problem, np.ndarray]:
        """The curves with their own scales and without their wild values; and their effects.

        Least squares can bend to wild values. So a curve that it leaves with some, or with much
        noise, also starts without those that a bounded search finds, and then without only those
        of them that are out of the template's reach. It keeps the likeliest fit.
        """
        if not self.robust:
            problem = Problem.of(self.population, whole._replace(leeway=whole.leeway + 1))
            effects = np.zeros_like(problem.variances)
            size = self.population.family.size
            effects[:, :size] = problem.search(effects, self.candidates)[:, :size]
            return problem, problem.settle(effects, 0 * effects)
        effects, wild, scales, deviances = self._classify(whole, np.zeros_like(whole.seen))
        if len(rows := np.flatnonzero((wild.any(axis=2) | (scales > _NEW_SCALE)).any(axis=0))):
            some = whole.take(rows)
            far = self._problem(some, scales[:, rows]).bounded_search(self.candidates)[1]
            reach = [[[HEIGHTS * np.ptp(own.template.table)]] for own in self.population.channels]
            for start in (far, far & (abs(some.y - medians(some.y, some.seen)) > reach)):
                new = start.any(axis=(0, 2)) & (start != wild[:, rows]).any(axis=(0, 2))
                if len(tried := rows[new]):
                    other = self._classify(whole.take(tried), start[:, new])
                    won = tried[better := other[3] < deviances[tried]]
                    effects[won], deviances[won] = other[0][better], other[3][better]
                    wild[:, won], scales[:, won] = other[1][:, better], other[2][:, better]
        problem = self._problem(whole.without(wild), scales)
        return problem, problem.settle(effects, 0 * effects)

    def _classify(self, whole: Batch, wild: np.ndarray) -> tuple[np.ndarray, ...]:
        """The effects, wild values, scales and deviances that follow from these `wild` values."""
        rows, scales = np.arange(len(whole.rows)), whole.scales.copy()
        effects, deviances = np.zeros((len(rows), self.population.size)), np.zeros(len(rows))
        for _ in range(_MOST_SEARCHES):
            some, before, zeros = whole.take(rows), wild[:, rows], 0 * effects[rows]
            problem = self._problem(some.without(before), scales[:, rows])
            step = problem.step(
                problem.settle(problem.search(zeros, self.candidates), zeros), zeros
            )
            effects[rows], (drifts, errors) = step.effects, problem.drifts_and_errors(step.effects)
            scales[:, rows] = problem.likeliest_scales(step, drifts, errors)
            wild[:, rows] = problem.wild(some, *problem.fitted(step.effects, drifts))
            deviances[rows] = step.criteria + some.wild_deviance(problem.batch)
            moved = np.abs(np.log(scales[:, rows] / problem.batch.scales)) > np.log(_NEW_SCALE)
            if not len(rows := rows[(moved | (wild[:, rows] != before).any(axis=2)).any(axis=0)]):
                break
        return effects, wild, scales, deviances

    def _problem(self, batch: Batch, scales: np.ndarray) -> Problem:
        """Gain and level are all but free, in whatever unit a curve has. A warp would make up for a
        shrunken gain, by widening a tall peak and narrowing a low one."""
        squares = np.vecdot(batch.y, batch.y) / np.maximum(batch.seen.sum(axis=2), 1)
        return Problem.of(self.population, batch._replace(scales=scales, leeway=squares.clip(1)))


@dataclass(frozen=True, eq=False)
class Registration:
    """A fit."""

    design: Design
    kind: str
    """``"smooth"``, ``"shift"`` or ``"landmarks"``."""
    aligner: Aligner
    placed: Placed
    sampled: int
    """How many curves the population was learned from."""
    evidence: float
    """By how much free warps lower the BIC; NaN with landmarks."""
    flexibility: float
    n_wild: int
    """How many values were left out of the fit. They stay in the aligned curves."""

    def warps(self, placed: Placed | None = None) -> Warps:
        """Those of the fitted curves, or of others on the same clock."""
        return Warps((placed or self.placed).tables, self.placed.tables.mean(axis=0)[None])

    def templates(self, t: np.ndarray) -> np.ndarray:
        """(channel, time), on the shared clock and in the data's units."""
        scaling, channels = self.aligner.scaling, self.aligner.population.channels
        s = invert_tables(self.warps().mean, scaling.inward(t))[0]
        values = np.stack([own.template.at(s).value for own in channels])
        return scaling.centres[:, None] + scaling.spreads[:, None] * values


def fit_registration(
    design: Design, kind: str, family: Family, landmarks: Sequence[str], splines: int | None
) -> Registration:
    count, points = len(design.rows), design.counts.sum() / len(design.responses)
    sampled = min(count, max(_SAMPLED_CURVES, int(_SAMPLED_POINTS * count / points)))
    if count < _LEAST_CURVES:
        raise ModelError(f"Registration needs at least {_LEAST_CURVES} curves, not {count}.")
    blocks = design.data.blocks(design.responses, design.rows)
    scaling, landmarks = (
        Scaling.of(design, (np.stack(own.values) for own in blocks)),
        tuple(landmarks),
    )
    targets = scaling.inward(read_landmarks(design, landmarks, design.data.domain)).mean(axis=0)
    chosen = np.sort(np.random.default_rng(0).permutation(count)[:sampled])
    clocks = _given(design, scaling, landmarks, targets)[1]
    batches = list(scaling.batches(design, chosen, clocks))
    seen_times = (np.broadcast_to(b.t, b.y.shape)[b.seen] for b in batches)
    times = len(np.unique(np.concatenate([np.unique(own) for own in seen_times])))
    if times < _LEAST_TIMES:
        raise ModelError(
            f"The curves are observed at {times} times, too few to show a shape. Registration "
            f"needs at least {_LEAST_TIMES}."
        )
    size, width = splines or min(max(times // 2, 8), _MOST_SPLINES), 1 + 2 * family.reach
    basis = SplineBasis(-family.reach, 1 + family.reach, int(size * width))
    modes = spline_modes(int(np.clip(points / count // 3, 4, _MOST_MODES)))
    with Progress("Learning the template") as tick:
        rough, wild = rough_fit(batches, basis, modes, family, tick)
        scaling = Scaling.of(design, map(scaling.values, map(Batch.without, batches, wild)))
        batches = list(scaling.batches(design, chosen, clocks))
        kept = list(map(Batch.without, batches, wild))
        state = improve(resumed(rough, kept, basis), batches, False, tick)
        edf = max(own.template.edf for own in state.population.channels)
        if not splines and edf > _SATURATED * size:
            # What a template is too coarse to follow would pass for wild. The BIC decides.
            finer = resumed(rough, kept, replace(basis, size=2 * basis.size))
            finer = improve(finer, batches, False, tick)
            added = len(design.responses) * size * np.log(points * sampled / count)
            state = finer if finer.deviance + added < state.deviance else state
        state, evidence = _choose(state, batches, tick)
    if not state.converged:
        warn(
            f"The template was still changing after {MOST_ROUNDS} rounds, so the curves may not "
            "share one shape. Look at plot(), and register unlike kinds of curve apart.",
            FitWarning,
        )
    aligner = Aligner(scaling, state.population, landmarks, targets, state.candidates())
    placed = aligner.place(design)
    rest = sampled, evidence, state.flexibility, sum(map(len, placed.wild))
    return Registration(design, kind, aligner, placed, *rest)


def _choose(
    state: State, batches: Sequence[Batch], tick: Callable[[], None]
) -> tuple[State, float]:
    """The fit with or without free warps, and the evidence for them in the values that it kept."""
    state, size = learn(state, batches, tick), state.population.family.size
    if not size:
        return state, np.nan
    # The warps' variances have a scale and, if there are several, a rate of decay.
    bic = state.deviance + min(size, 2) * np.log(len(state.effects))
    bic -= sum(own.sum() for own in map(Batch.wild_deviance, batches, state.kept))
    still = learn(state.with_family(Given()), None, tick, bic)
    return state if still.deviance > bic else still, float(still.deviance - bic)


def _given(
    design: Design, scaling: Scaling, landmarks: tuple[str, ...], targets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Tables of the warps that the landmarks fix, and of their clocks. Without any, identities."""
    count = len(design.rows)
    if not landmarks:
        return np.tile(NODES, (count, 1)), np.tile([0.0, 1.0], (count, 1))
    marks = read_landmarks(design, landmarks, (scaling.start, scaling.start + scaling.span))
    tables = through_landmarks(scaling.inward(marks), targets)
    return tables, invert_tables(tables, NODES)
