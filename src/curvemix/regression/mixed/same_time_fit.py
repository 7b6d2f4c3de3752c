"""A mixed model at each time, and the random curves that follow from it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from curvemix.inference.jackknife import ridge_inverse
from curvemix.linalg.bases import Basis, Bins, Hats, Stacked
from curvemix.linalg.batched import stack_innermost, summing_matrix
from curvemix.linalg.grids import evenly_chosen
from curvemix.regression.mixed.cells import CellPart, cell_tier, interpolated
from curvemix.regression.mixed.covariance_error import error_moments
from curvemix.regression.mixed.elimination import Layout, Pairs, Sweep, Tier
from curvemix.regression.mixed.first_stage import MixedFit
from curvemix.regression.mixed.pointwise import Pointwise
from curvemix.regression.problem import Problem
from curvemix.regression.weighting import unit_weights
from curvemix.terms import Units


@dataclass(frozen=True, kw_only=True)
class SameTimeFit(MixedFit):
    """Its `evaluation` has a block for each cell of time, where other fits' have one a mode."""

    cells: Bins
    centres: np.ndarray
    """(cell,) mean time of each one's points."""
    rows: np.ndarray
    """(cell, K) mean of the modes over those points."""
    base: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """The light fit less the sum of the units' influences, which a test adds back."""
    gaps: tuple[int, int] = (0, 0)
    """How many of the curves' gaps were predicted to their ends, and how many were not."""

    @property
    def part(self) -> CellPart:
        (part,) = self.likelihood.parts
        assert isinstance(part, CellPart)
        return part

    @property
    def unsmoothed(self) -> np.ndarray:
        return self.base

    def log_scaling(self, problem: Problem) -> float:
        return self.cells.size * float(np.linalg.slogdet(problem.columns.transform)[1])

    def effects(self, step: np.ndarray, response: float = 1.0) -> list[np.ndarray]:
        """Each factor's (level, term, cell) predictions from the response less the columns times
        the (p, cell) `step`."""
        theta = step.T[None, ..., None]
        # Only the moments with the response are read, and those do not involve theta theta'.
        outer = [0 * theta * theta.mT, -theta, np.full((1, len(self.rows), 1, 1), float(response))]
        moments = self.evaluation.sweeps[0].reverse(list(map(stack_innermost, outer)), True)[1]
        tiers = self.part.tiers
        return [
            -moments[a, len(tiers)][..., 0].mT.reshape(tier.n_levels, -1, len(self.rows))
            for a, tier in enumerate(tiers[:-1])
        ]

    def by_channel(
        self, tiers: list[Tier], effects: list[np.ndarray], without: Collection[int] = ()
    ) -> dict[int, np.ndarray]:
        """For each channel, the (curve, cell) sums of the tiers' (level, term, cell) effects."""
        shape = len(tiers[0].groups), len(self.rows)
        sums = {channel: np.zeros(shape) for channel in range(self.structure.n_channels)}
        for a, (tier, own) in enumerate(zip(tiers, effects, strict=False)):
            for span, weights in () if a in without else tier.pieces:
                spread = summing_matrix(tier.codes, len(own), weights).T
                sums[span.start] += spread @ own.reshape(-1, shape[1])
        return sums

    def whitened_columns(self) -> Iterator[dict[int, np.ndarray]]:
        """Each column less what random effects explain of it, `by_channel`."""
        p, n_cells = self.evaluation.coefficients.shape
        for unit in np.eye(p)[:, :, None] * np.ones(n_cells):
            yield self.by_channel(self.part.tiers, [*self.effects(unit, response=0), unit[None]])

    def scores(self, step: np.ndarray, kept: Collection[int]) -> np.ndarray:
        """(curve, p, cell) the `whitened_columns` times the residual.

        The residual is what the `step` leaves, less the predictions of all but the `kept` factors.
        """
        grams = self.part.grams.transpose(0, 2, 3, 1)
        pulls = grams[:, :-1, -1].copy()
        fitted = self.by_channel(self.part.tiers, [*self.effects(step), step[None]], without=kept)
        for channel, own in fitted.items():
            pulls -= grams[:, :-1, channel] * own[:, None]
        scores = np.zeros((len(pulls), *step.shape))
        for column, whitened in enumerate(self.whitened_columns()):
            for channel, own in whitened.items():
                scores[:, column] += own * pulls[:, channel]
        return scores

    def by_unit(self, units: Units, kept: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """(unit, cell, ...) X'V^-1 X and X'V^-1 y under the `kept` factors, times any weight."""
        part = self.part
        groups = [(part.tiers[a], part.tiers[a].codes, part.tiers[a].n_levels) for a in kept]
        groups.append((part.tiers[-1], units.codes, units.count))
        tiers = [Tier(codes, count, t.weights, t.span, t.more) for t, codes, count in groups]
        own, roots = replace(part, tiers=tiers), self.evaluation.roots
        sweep = Sweep(own.layout, own.reduce().pairs, [own.conform(roots[a]) for a in kept])
        matrices, sides = sweep.reduced()[:2]
        if self.problem is None or (weights := unit_weights(self.problem.design, units)) is None:
            return matrices, sides
        return matrices * weights[:, None, None, None], sides * weights[:, None, None, None]

    def totals(self) -> tuple[np.ndarray, ...]:
        """(cell, ...) X'V^-1 X and X'V^-1 y, under any weights."""
        if self.problem is None or self.problem.design.weights is None:
            return tuple(own[0] for own in self.evaluation.sweeps[0].reduced()[:2])
        every = range(len(self.structure.factors))
        return tuple(own.sum(axis=0) for own in self.by_unit(self.problem.units, every))

    def equations(self) -> tuple[np.ndarray, np.ndarray]:
        """The (cell, p, p) information and the (p, cell) estimates, under any weights."""
        fit, problem = self.evaluation, self.problem
        if problem is None or problem.design.weights is None:
            return fit.likelihood.normal_equations(fit.sweeps)[0], fit.coefficients
        matrices, sides = self.totals()
        return matrices, (ridge_inverse(matrices) @ sides)[..., 0].T

    @cached_property
    def _predictions(self) -> list[np.ndarray]:
        """About the smoothed coefficients, so that the two add up to the data."""
        assert self.smoothed is not None
        return self.effects(self.smoothed @ self.rows.T)

    @cached_property
    def _errors(self) -> Pairs:
        design_effect = _design_effect(self.part.grams[..., 0, -1])
        return error_moments(self.evaluation, self.components, design_effect)[0]

    @cached_property
    def _scales(self) -> Pointwise:
        """Each cell's residual variance under the shared covariance, to which `_errors` are
        relative. Under the cell's own covariance it would be far noisier."""
        fit = self.evaluation
        xx, xy, yy = (each[0] for each in fit.sweeps[0].reduced())
        squares = np.maximum(yy - xy.mT @ fit.inverse @ xy, 0).ravel()
        df = self.part.counts - np.rint(np.einsum("fab,fba->f", fit.inverse, xx))
        return Pointwise(self.centres[df > 0], [], squares[df > 0] / df[df > 0])

    @cached_property
    def _response_tier(self) -> Tier:
        return self.part.layout.tiers[-1]

    def _in_cells(self, tiers: list[Tier]) -> list[Tier]:
        return [cell_tier(tier, self.structure.joint.size) for tier in tiers]

    def _second_moments(self) -> list[np.ndarray]:
        assert self.problem is not None
        modes, moments = self.structure.modes, []
        t = evenly_chosen(self.problem.times, 2 * max(len(self.rows), modes.size))
        project = np.linalg.pinv(modes.evaluate(t), rtol=1e-4).T
        for effects in self._predictions:
            own = (interpolated(effects, self.centres, t) @ project).reshape(len(effects), -1)
            moments.append(own.T @ own / len(own))
        return moments

    def random_curves(self, tier: int, t: np.ndarray) -> np.ndarray:
        own = self.structure.transforms[tier] @ self._predictions[tier]
        return interpolated(own, self.centres, t)

    def predicted(
        self, tiers: list[Tier], own_curves: bool = False
    ) -> tuple[Basis, dict[int, np.ndarray]]:
        nodes = np.union1d(self.centres, self.cells.starts[:1])
        nodes = np.append(nodes, 2 * nodes[-1] - nodes[-2])
        sums = self.by_channel(self._in_cells(tiers), self._predictions)
        return Hats(nodes), {c: interpolated(own, self.centres, nodes) for c, own in sums.items()}

    def prediction_errors(self, queries: list[Tier], t: np.ndarray) -> np.ndarray:
        n, response = len(queries[0].groups), self._response_tier
        nothing = replace(response, groups=np.zeros(n, np.intp), weights=np.zeros((n, 1)))
        relative = Layout([*self._in_cells(queries), nothing]).scatter(self._errors)[..., :-1, :-1]
        errors = interpolated(relative.transpose(0, 2, 3, 1), self.centres, t)
        return (errors * self._scales.at(self._scales.residual, t)).transpose(0, 3, 1, 2)

    def with_random_curves(
        self, fixed: dict[int, np.ndarray], own_curves: bool
    ) -> tuple[Basis, dict[int, np.ndarray]]:
        basis, curves = self.predicted(self.structure.tiers)
        nothing = np.zeros((len(curves[0]), self.structure.joint.size))
        joined = {c: np.hstack([fixed.get(c, nothing), own]) for c, own in curves.items()}
        return Stacked(self.structure.joint, basis), joined


def _design_effect(residuals: np.ndarray) -> float:
    """How many cells say as much of a variance as one independent cell would, from the (curve,
    cell) residuals: the sum of a cell's squared correlations with them all."""
    narrow = residuals if len(residuals) > residuals.shape[1] else residuals.T
    squares = residuals**2
    # Without each curve's products with itself, squared covariances are not inflated by noise.
    across = np.square(narrow.T @ narrow).sum() - np.square(squares.sum(axis=1)).sum()
    within = np.square(squares.sum(axis=0)).sum() - np.square(squares).sum()
    return float(across / within) if across > within > 0 else 1.0
