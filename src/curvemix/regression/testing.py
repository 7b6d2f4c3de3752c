"""Test hypotheses about fits' curves, and find the stretches of time at which they fail.

The members of a family are tested on the same draws, and each is judged against the draws of the
largest statistic (Westfall and Young 1993).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from curvemix.errors import DataError, FitWarning, OptionError, warn
from curvemix.inference import dictionary, multiscale
from curvemix.inference.infer import Spread, with_intervals
from curvemix.inference.joint import band_levels, shared_roots
from curvemix.inference.sign_flips import (
    NullScores,
    UnitScores,
    flipped,
    principal_axes,
    unit_scores,
)
from curvemix.output.saving.curves import NEEDS_CURVES
from curvemix.regression.generalised import fit_under_null
from curvemix.regression.influence import local_least_squares
from curvemix.regression.model import RegressionModel
from curvemix.regression.tests_run import Outcome, TestRun
from curvemix.terms import Design

Stretches = list[tuple[float, float]]


@dataclass(frozen=True)
class Hypothesis:
    """Some combinations of the user's columns equal a given curve throughout a window."""

    model: RegressionModel
    contrasts: np.ndarray
    """(r, p), independent."""
    differences: np.ndarray
    """(m, p) the effects that a reader would look at, which span the same space."""
    null: Callable[[np.ndarray], np.ndarray]
    window: tuple[float, float]


def test_or_recall(
    family: Sequence[Hypothesis], alpha: float, n_draws: int, channels: bool
) -> tuple[float, list[Outcome]]:
    """`test_family`; or if that needs curves that were not saved, what it gave when it had them."""
    places = [(own.model.problem.design.responses, own.window) for own in family]
    settings, earlier = (n_draws, channels, places), family[0].model.tests_run
    numbers = [np.array([alpha]), *(own.contrasts for own in family)]
    numbers += [np.array(own.null(own.model.problem.bins.starts)) for own in family]
    try:
        p_value, outcomes = test_family(family, alpha, n_draws, channels)
    except DataError as error:
        found = next((run for run in earlier if run.answers(settings, numbers)), None)
        if found is None or error.code != NEEDS_CURVES:
            raise
        return found.p_value, found.outcomes
    earlier.append(
        TestRun(settings, numbers, p_value, [o._replace(flipped=None) for o in outcomes])
    )
    return p_value, outcomes


def channel_means(design: Design) -> np.ndarray | None:
    """Where the main effects of what interacts with functional predictors are taken."""
    return design.predictor_means if any(":" in term for term in design.terms) else None


class Binned:
    """A hypothesis in the bins of its window, without what rests on one unit."""

    def __init__(self, hypothesis: Hypothesis) -> None:
        self.hypothesis, self.model = hypothesis, hypothesis.model
        fit, problem, (start, stop) = self.model.fit, self.model.problem, hypothesis.window
        times, index = problem.times, problem.bins.index(problem.times)
        firsts = np.searchsorted(times, problem.bins.starts)
        starts, ends = times[firsts], times[np.append(firsts[1:], len(times)) - 1]
        slack = 1e-9 * np.ptp(times)
        self.bins = np.flatnonzero((starts >= start - slack) & (ends <= stop + slack))
        if not len(self.bins):
            raise OptionError(
                f"The window from {start:g} to {stop:g} holds too few observed points to test. "
                "Widen it, or use average()."
            )
        self.starts, self.ends = starts[self.bins], ends[self.bins]
        counts = problem.sums.counts
        null = np.bincount(index, counts * hypothesis.null(times)) / np.bincount(index, counts)
        self.null = null[self.bins]
        shared = every = hypothesis.contrasts @ fit.transform
        for sample in fit.sampling.samples:
            if sample.information is not None and len(shared):
                shared = sample.information.shared_contrasts(shared)
        self.contrasts = every if len(shared) == len(every) == 1 else shared

    def shapes(self, precision: np.ndarray) -> dictionary.Dictionary:
        if self.model.fit.is_constant(self.hypothesis.contrasts):
            return dictionary.whole_range(len(self.bins))
        return dictionary.every_scale(precision)

    def scores(self) -> UnitScores:
        model, problem = self.model, self.model.problem
        if model.mixed is None and not problem.family.gaussian:
            # Weights at the full fit would let one burst of events vouch for all the others.
            nulled = fit_under_null(
                problem, model.fit.smoothing, self.contrasts, self.hypothesis.null
            )
            assert nulled.around is not None
            local = local_least_squares(nulled, nulled.around, model.fit.coefficients, model.pool)
        else:
            local = model.local
        # One number, tested on both sides, has no far tail for skewness to distort.
        sampling = model.fit.sampling
        unity = None if model.fit.is_constant(self.hypothesis.contrasts) else sampling.unity
        skewness = unity, not sampling.raw_skewness
        return unit_scores(local, self.contrasts, self.null, self.bins, *skewness)

    def normal_evidence(self, n_draws: int, root: np.ndarray | None) -> multiscale.Evidence:
        shapes, rows = self.shapes(np.ones(len(self.bins))), self.model.problem.bin_rows[self.bins]
        # The fit can only be held to the part of the null that its basis can follow.
        null = rows @ np.linalg.lstsq(rows, self.null)[0] if np.ptp(self.null) else self.null
        return multiscale.normal_evidence(
            self.model.fit.sampling, self.contrasts, rows, null, self.starts, shapes, n_draws, root
        )


def test_family(
    family: Sequence[Hypothesis], alpha: float, n_draws: int, channels: bool = False
) -> tuple[float, list[Outcome]]:
    """The multiscale test, by sign flips where there are independent units to flip.

    Gives the p-value for all of the family at once, and each member's adjusted outcome. Of
    `channels`, the first pools the evidence of each and of their principal axes.
    """
    every = [Binned(hypothesis) for hypothesis in family]
    members = [member for member in every if len(member.contrasts)]
    outcomes = dict.fromkeys(every, Outcome(1.0, [], False))
    if not members:
        return 1.0, list(outcomes.values())
    nulls: list[NullScores] = []
    order = None
    if members[0].model.fit.flippable:
        nulls = flipped(scores := [member.scores() for member in members], n_draws)
        order = scores[0].pools, nulls[0].units
        if len(nulls[0].weights) * alpha < 1:
            warn(
                f"{len(nulls[0].scores)} units have only {len(nulls[0].weights)} distinct sign "
                f"flips, so no p-value can reach alpha={alpha:g}. Use a larger alpha.",
                FitWarning,
            )
        evidence = [
            multiscale.flipped_evidence(null, member.shapes(null.precision))
            for member, null in zip(members, nulls, strict=True)
        ]
    elif len(members) == 1:
        evidence = [members[0].normal_evidence(n_draws, None)]
    else:
        roots = shared_roots([(each.model.fit.sampling, each.contrasts) for each in members])
        evidence = [m.normal_evidence(n_draws, r) for m, r in zip(members, roots, strict=True)]
    draws = [each.draws for each in evidence]
    largest, rotated = np.max(draws, axis=0), any(null.rotated for null in nulls)
    whole = _pooled_draws(members, nulls, draws) if channels else largest
    overall = float(multiscale.p_values(whole[0], whole))
    for member, own in zip(members, evidence, strict=True):
        p_value, supports = multiscale.judge(own, largest, alpha)
        # No member is rejected, or has a window, unless the family is.
        windows = [
            (float(member.starts[a]), float(member.ends[b]), max(p, overall))
            for a, b, p in supports * (overall <= alpha)
        ]
        outcomes[member] = Outcome(max(p_value, overall), windows, rotated, order)
    return overall, list(outcomes.values())


def _pooled_draws(
    channels: Sequence[Binned], nulls: Sequence[NullScores], draws: list[np.ndarray]
) -> np.ndarray:
    """The sum of the channels' own `draws`, and of those of their principal axes."""
    axes = principal_axes(nulls, [each.starts for each in channels]) if len(nulls) > 1 else []
    more = [multiscale.flipped_evidence(a, channels[0].shapes(a.precision)).draws for a in axes]
    return np.sum(draws + more, axis=0)


def band_exclusions(
    family: Sequence[Hypothesis], alpha: float, wanted: Sequence[bool]
) -> list[tuple[Stretches, float]]:
    """For each member, where any difference's band excludes the null; and the largest |t|.

    The bands hold for all members at once, and for the differences by Bonferroni's rule.
    """
    times = [_tested_times(each) for each in family]
    excluded, largest = [np.zeros(len(t), bool) for t in times], np.zeros(len(family))
    share = alpha / len(family[0].differences)
    for differences in zip(*(each.differences for each in family), strict=True):
        fits = [each.model.fit for each in family]
        curves = [fit.curve(c, t) for fit, c, t in zip(fits, differences, times, strict=True)]
        spreads = [Spread(fit.sampling, curve) for fit, curve in zip(fits, curves, strict=True)]
        levels = band_levels(spreads, curves, share) if any(wanted) else []
        for k, (spread, t) in enumerate(zip(spreads, times, strict=True)):
            estimate, light = (each - family[k].null(t) for each in spread.fits())
            values = with_intervals(estimate, light, spread.errors(curves[k].rows, t), 1 - share)
            largest[k] = max(largest[k], (np.abs(light) / values.light_se).max())
            if wanted[k]:
                lower, upper = spread.band(values, levels[k])
                excluded[k] |= (lower > 0) | (upper < 0)
    stretches = map(_stretches, family, times, excluded)
    return list(zip(stretches, largest.tolist(), strict=True))


def _tested_times(hypothesis: Hypothesis) -> np.ndarray:
    path, (start, stop) = hypothesis.model.fit.sampling.path, hypothesis.window
    t = path[(path >= start) & (path <= stop)]
    return t if len(t) else np.array([start, stop])


def _stretches(hypothesis: Hypothesis, t: np.ndarray, excluded: np.ndarray) -> Stretches:
    """The runs of a mask, cut where nothing was observed."""
    holes = hypothesis.model.fit.sampling.support.holes
    joined = excluded[1:] & excluded[:-1] & ~(np.diff(np.searchsorted(holes.mean(axis=1), t)) > 0)
    firsts, lasts = excluded & ~np.append(False, joined), excluded & ~np.append(joined, False)
    return list(zip(t[firsts].tolist(), t[lasts].tolist(), strict=True))
