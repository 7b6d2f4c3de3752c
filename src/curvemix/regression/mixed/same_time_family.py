"""The effect at the same time of a predictor that is a curve, on curves that are not Gaussian.

A likelihood over all times weights a point's predictor with the residuals at other times. That is
biased unless the response ignores the predictor's other values (Pepe and Anderson 1994). So those
coefficients come from a Laplace likelihood with separate random effects in each cell of time.

All else stays with the likelihood over all times. One time alone says too little of the
covariance, and cannot carry the other coefficients past participants who stop early.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from curvemix.errors import ConvergenceError
from curvemix.inference.infer import Sample
from curvemix.linalg.bases import Bins
from curvemix.linalg.batched import matrix_roots, stack_innermost
from curvemix.linalg.mode_blocks import add_mode_diagonal, multiply, null_projector
from curvemix.linalg.regressors import Points, times
from curvemix.progress import Progress
from curvemix.regression.generalised import LONGEST_STEP
from curvemix.regression.influence import sum_by_unit
from curvemix.regression.mixed import laplace
from curvemix.regression.mixed.cells import CellPart, in_modes, sum_cells, time_cells
from curvemix.regression.mixed.first_stage import MixedFit
from curvemix.regression.mixed.reml import Evaluation, Likelihood
from curvemix.regression.mixed.same_time_fit import SameTimeFit
from curvemix.regression.problem import Problem


def at_same_time(
    problem: Problem, mixed: MixedFit, samples: list[Sample], overlap: np.ndarray | None
) -> tuple[np.ndarray, list[Sample], np.ndarray | None]:
    """How far the coefficients of the likelihood over all times move, and their new influences."""
    fit, step, inverse = _CellModel(problem, mixed, time_cells(problem)).solve()
    follow, weights = _following(problem, mixed.evaluation), problem.design.weights

    def influence(joint: np.ndarray, codes: np.ndarray, kept: Collection[int]) -> np.ndarray:
        scores = fit.scores(step @ fit.rows.T, kept)
        scores = scores if weights is None else scores * weights[:, None, None]
        own = multiply(inverse, sum_by_unit(codes, scores) @ fit.rows)
        return joint + multiply(follow, own - joint)

    structure = mixed.structure
    groupings = [(problem.units.codes, set(range(len(structure.factors))))]
    if structure.crossed:
        outermost = structure.outermost
        groupings = [(structure.factors[a].codes, set(structure.inside(a))) for a in outermost]
    samples = [
        replace(sample, influence=influence(sample.influence, *grouping))
        for sample, grouping in zip(samples, groupings, strict=True)
    ]
    if overlap is not None:
        codes, kept = zip(*groupings, strict=True)
        pairs = np.unique(np.column_stack(codes), axis=0, return_inverse=True)[1].ravel()
        overlap = influence(overlap, pairs, set.intersection(*kept))
    return multiply(follow, step), samples, overlap


def _following(problem: Problem, fit: Evaluation) -> np.ndarray:
    """The matrix that keeps a step's change in the curve predictors' coefficients, and takes the
    others to their optimum in the `fit`, given those."""
    likelihood, active = fit.likelihood, problem.equations.active
    assert likelihood.penalty is not None
    (normal,) = add_mode_diagonal(likelihood.normal_equations(fit.sweeps)[0], likelihood.penalty)
    others = problem.design.channel_of() == 0
    free = np.kron(np.linalg.inv(problem.columns.transform)[:, others], np.eye(active.shape[1]))
    free = np.linalg.qr(free[:, active[others].ravel()])[0]
    # Not by way of the covariance, which is vast wherever a predictor does not vary.
    solved = np.linalg.lstsq(free.T @ normal @ free, free.T @ normal)[0]
    return (np.eye(len(normal)) - free @ solved)[None]


@dataclass(frozen=True)
class _CellModel:
    """Its link is the fixed part of the `mixed` fit, plus a number for each curve, cell and
    channel: the sum of the random effects and of a step in the coefficients."""

    problem: Problem
    mixed: MixedFit
    cells: Bins

    @cached_property
    def rows(self) -> np.ndarray:
        return self.problem.mean_rows(self.cells)

    @cached_property
    def middles(self) -> np.ndarray:
        t = self.problem.times
        firsts = np.searchsorted(t, self.cells.starts)
        return t[(firsts + np.append(firsts[1:], len(t)) - 1) // 2]

    @cached_property
    def roots(self) -> list[np.ndarray]:
        factors = range(len(self.mixed.structure.factors))
        return [matrix_roots(self.mixed.pointwise_covariance(a, self.middles)).mT for a in factors]

    def solve(self) -> tuple[SameTimeFit, np.ndarray, np.ndarray]:
        """The last working model, the step, and the inverse of its penalised information.

        The passes are those of `laplace`, at a known covariance.
        """
        structure = self.mixed.structure
        curves = structure.by_channel(self.mixed.posterior.random_part(structure.tiers))
        added = np.stack([structure.joint.combine(self.middles, c) for c in curves.values()], -1)
        covariance = np.zeros((*added.shape, added.shape[-1]))
        change, share, before = np.inf, 1.0, np.zeros(added.shape)
        with Progress("Fitting at each time") as tick:
            for passes in range(1, laplace.MAX_PASSES + 1):
                plain, shifted = self._working_models(added, covariance)
                step, inverse = self._step(shifted)
                own, grams = step @ self.rows.T, plain.part.grams[..., :-1, :-1]
                target = plain.by_channel(plain.part.tiers, [*plain.effects(own), own[None]])
                move = np.stack(list(target.values()), -1) - added
                pull = np.einsum("nfcd,nfd->nfc", grams, move)
                squares = np.maximum(np.vecdot(move, pull), 0)
                previous, change = change, float(squares.sum())
                if passes > 1 and change < laplace.tolerance_after(passes):
                    return shifted, step, inverse
                share = laplace.next_share(share, change > previous, np.vdot(before, pull))
                before = move
                length = np.sqrt(squares / (grams[..., 0, 0] + 1e-300))[..., None]
                added += share * move * np.minimum(1, LONGEST_STEP / (length + 1e-300))
                covariance += share * (_random_covariance(plain) - covariance)
                tick()
        raise ConvergenceError(
            f"The fit at each time did not converge in {laplace.MAX_PASSES} passes. Use fewer "
            "random terms, or concurrent with cluster=.",
            code="not_converged",
        )

    def _points(self, added: np.ndarray, covariance: np.ndarray) -> Iterator[Points]:
        """Weighted, with the shift d as a last channel."""
        problem, curves = self.problem, np.arange(len(added))[:, None]
        fixed = problem.columns.regressors.fitter(problem.spectrum.modes, self.mixed.unsmoothed)
        for points, extras in problem.design.points():
            at = curves[points.rows], self.cells.index(points.times)
            channels = np.stack([times(np.ones(points.y.shape), c) for c in points.channels], -1)
            own = np.vecdot(channels, added[at])
            local = problem.family.linearise(points, extras, fixed(points) + own)
            # With few trials the expected curvature overstates what a skewed response says.
            local = replace(local, newton=True)
            variance = np.einsum("ntc,ntcd,ntd->nt", channels, covariance[at], channels)
            points = points._replace(channels=(*points.channels, local.skew * variance / 2))
            yield points.weighted(own + local.residuals, local.weights)

    def _working_models(self, added: np.ndarray, covariance: np.ndarray) -> list[SameTimeFit]:
        """For the working response, and for that less d."""
        points, width = self._points(added, covariance), added.shape[-1]
        # Two points of one curve in a cell would be compared across times.
        both = sum_cells(points, self.mixed.structure, self.cells, width + 2, single=True)[0]
        plain = self._working_model(both)
        both.grams[..., -1, :] -= both.grams[..., -2, :]
        both.grams[..., -1] -= both.grams[..., -2]
        return [plain, self._working_model(both)]

    def _working_model(self, both: CellPart) -> SameTimeFit:
        mixed, grams = self.mixed, np.delete(np.delete(both.grams, -2, axis=2), -2, axis=3)
        part = replace(both, grams=stack_innermost(grams))
        # The coefficients are smooth, so no cell estimates any of its own.
        held = np.tile(np.eye(len(mixed.pilot)), (self.cells.size, 1, 1))
        fit = Evaluation(Likelihood([part], mixed.likelihood.n_points, held, False), self.roots)
        return SameTimeFit(
            *(mixed.structure, mixed.pilot, (), None, fit, mixed.optimiser, mixed.ceiling),
            problem=self.problem,
            cells=self.cells,
            centres=self.middles,
            rows=self.rows,
        )

    def _step(self, fit: SameTimeFit) -> tuple[np.ndarray, np.ndarray]:
        likelihood, (information, sides) = self.mixed.likelihood, fit.totals()
        assert likelihood.penalty is not None
        normal = add_mode_diagonal(in_modes(information, self.rows), likelihood.penalty)
        hidden = null_projector(normal, self.problem.equations.active)
        inverse = replace(likelihood, unidentified=hidden).invert(normal)[0]
        score = sides[..., 0].T @ self.rows - likelihood.penalty * self.mixed.unsmoothed
        return multiply(inverse, score), inverse


def _random_covariance(fit: SameTimeFit) -> np.ndarray:
    """(curve, cell, channel, channel) of the random effects, given the data and the fixed ones."""
    sweep = fit.evaluation.sweeps[0]
    moments = sweep.reverse([np.zeros_like(each) for each in sweep.reduced()], True)[1]
    return fit.part.layout.scatter(moments)[..., :-1, :-1]
