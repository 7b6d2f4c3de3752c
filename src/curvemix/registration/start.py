"""A start for the fit that wild values cannot capture, since a mixture has many local optima."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import ndtri

from curvemix.linalg.bases import SplineBasis, Subspace
from curvemix.registration.learn import State, first_state, improve
from curvemix.registration.noise import medians
from curvemix.registration.solve import Batch, Problem
from curvemix.registration.warps import Family

# A curve's *reach* about its median is so many heights of the median curve, or if that is more, so
# many robust SDs of its own.
HEIGHTS, _SDS = 1.5, 3
# Least squares must first give the template a peak, or a bounded loss would ignore the curves' own.
_PLAIN_ROUNDS, _ROUNDS = 2, 5


def rough_fit(
    batches: Sequence[Batch],
    basis: SplineBasis,
    modes: Subspace,
    family: Family,
    tick: Callable[[], None],
) -> tuple[State, list[np.ndarray]]:
    """A fit to curves that are clipped to their reach; and by batch, the values to start without.

    Clipping leaves a narrow peak in sight, though the median curve has none until they are aligned.
    Warps and drifts keep their first variances, which are too stiff to follow an artefact.
    """
    scaled = _in_reaches(batches, [own.t for own in batches], basis)
    clipped = [own._replace(y=y.clip(-1, 1)) for own, y in zip(batches, scaled, strict=True)]
    state = first_state(clipped, basis, modes).with_family(family)
    first, size = state.population, family.size
    for count in range(_ROUNDS):
        if count >= _PLAIN_ROUNDS:
            candidates, effects, kept = state.candidates(), state.effects.copy(), []
            for own in clipped:
                problem = Problem.of(
                    state.population, own._replace(scales=state.scales[:, own.rows])
                )
                effects[own.rows, :size], wild = problem.bounded_search(candidates)
                kept.append(own.without(wild))
            state = replace(state, effects=effects, kept=kept)
        state = improve(state, clipped, count < _PLAIN_ROUNDS, tick)
        channels = [
            replace(own, drift=np.append(own.drift[0], stiff.drift[1:]))
            for own, stiff in zip(state.population.channels, first.channels, strict=True)
        ]
        state = replace(state, population=replace(first, channels=channels))
    clocks = [state.population.clock(own, state.effects[own.rows]) for own in batches]
    parts = zip(scaled, _in_reaches(batches, clocks, basis), state.kept, strict=True)
    # The fit cannot judge a value that it saw clipped.
    return state, [np.where(abs(y) < 1, ~own.seen, abs(aligned) > 1) for y, aligned, own in parts]


def resumed(rough: State, kept: Sequence[Batch], basis: SplineBasis) -> State:
    """A first state for the unclipped curves, at the warps of the `rough_fit`."""
    population, size = rough.population, rough.population.family.size
    aligned = [own._replace(clocks=population.clocks(own, rough.effects[own.rows])) for own in kept]
    state = first_state(aligned, basis, population.modes).with_family(population.family)
    state.effects[:, :size] = rough.effects[:, :size]
    return replace(state, kept=kept)


def _in_reaches(
    batches: Sequence[Batch], clocks: Sequence[np.ndarray], basis: SplineBasis
) -> list[np.ndarray]:
    """The values, with the median curve taken on these clocks, over windows one spline wide."""
    centred = [(own.y - medians(own.y, own.seen)) * own.seen for own in batches]
    parts, heights = list(zip(centred, clocks, (own.seen for own in batches), strict=True)), []
    for c in range(len(centred[0])):
        s = np.concatenate([np.broadcast_to(t, y[c].shape)[seen[c]] for y, t, seen in parts])
        values = np.concatenate([y[c][seen[c]] for y, _, seen in parts])[np.argsort(s)]
        width = int(np.ceil(len(s) * (basis.stop - basis.start) / basis.size))
        windows = sliding_window_view(values, width)[:: 1 + width // 8]
        step = np.diff(np.unique(np.concatenate([own.y[c][own.seen[c]] for own in batches]))).min()
        heights.append([[HEIGHTS * np.ptp(np.median(windows, axis=1)) + _SDS * step]])
    return [
        y / np.maximum(heights, _SDS * medians(abs(y), seen) / ndtri(0.75)) for y, _, seen in parts
    ]
