"""The first stage of a mixed fit, and the random curves that follow from it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from curvemix.linalg.bases import Basis
from curvemix.progress import Progress
from curvemix.regression.mixed.blup import Posterior
from curvemix.regression.mixed.completion import fit_completed
from curvemix.regression.mixed.covariance import Component
from curvemix.regression.mixed.elimination import Tier
from curvemix.regression.mixed.evidence import observed_shares, unseen_variance
from curvemix.regression.mixed.gaps import Gaps
from curvemix.regression.mixed.influence import average_covariances
from curvemix.regression.mixed.optimise import OptimiserRecord, minimise
from curvemix.regression.mixed.pointwise import (
    Pointwise,
    at_equal_times,
    fit_pointwise,
    links,
    rescaled,
)
from curvemix.regression.mixed.reml import Evaluation, Likelihood
from curvemix.regression.mixed.structure import Structure
from curvemix.regression.problem import Problem


@dataclass(frozen=True)
class MixedFit:
    """The first stage. Its response is what the `pilot` coefficients leave."""

    structure: Structure
    pilot: np.ndarray
    components: tuple[Component, ...]
    angle: float | None
    """The optimiser's form of `memory`."""
    evaluation: Evaluation
    optimiser: OptimiserRecord
    ceiling: np.ndarray
    """(column,) the most smoothing that the second stage may choose, per unit of information."""
    smoothed: np.ndarray | None = None
    """The second stage's coefficients, less the `pilot`."""
    problem: Problem | None = None
    """Where the variances over time are read from, when they are first asked for."""
    enlarge: Callable[[np.ndarray], np.ndarray] = np.asarray
    """Corrects (n, p, K) deviations of the coefficients for filled gaps."""
    weighted: np.ndarray | None = None
    """The coefficients less the `pilot`, if their equations are not weighted as the likelihood's:
    with weights for participants, or for a family's curve predictors within each time only."""

    @property
    def likelihood(self) -> Likelihood:
        return self.evaluation.likelihood

    @property
    def memory(self) -> float | None:
        """Log time constant of serial correlation."""
        return self.evaluation.memory

    @property
    def unsmoothed(self) -> np.ndarray:
        """The coefficients on which tests rest."""
        own = self.evaluation.coefficients if self.weighted is None else self.weighted
        return self.pilot + own

    def log_scaling(self, problem: Problem) -> float:
        """log|T|, where T takes the coefficients in the likelihood to the user's."""
        return problem.log_scaling()

    @cached_property
    def posterior(self) -> Posterior:
        return Posterior(self.evaluation, self.structure.span)

    @cached_property
    def predictive(self) -> tuple[Evaluation, tuple[Component, ...]]:
        """The fit that predicts groups' curves, and the components whose estimation counts.

        A spectrum takes its shape from the many rough modes, and can give the groups' levels to
        their curves. Robust errors forgive that and predictions do not, so here each source also
        has levels with a covariance of their own (Diggle 1988).
        """
        structure = self.structure
        if structure.options.covariance == "unstructured":
            return self.evaluation, ()  # It is trusted, as lme4 trusts it.
        if not (self.likelihood.profiled and structure.factors):
            return self.evaluation, self.components
        templates, components = (
            tuple(each for component in own for each in (component, component.level()))
            for own in (structure.templates, self.components)
        )
        start = components, self.angle
        with Progress("Estimating the covariance for predictions") as tick:
            if structure.filled:
                assert self.problem is not None
                structure, gaps = replace(structure, templates=templates), Gaps.of(self.problem)
                point = fit_completed(self.problem, structure, self.pilot, gaps, tick, start)[0]
            else:
                point = minimise(self.likelihood, templates, start, tick)[0]
        return point.fit, point.components

    @cached_property
    def predictor(self) -> Posterior:
        """Random curves about the smoothed coefficients, so that the two add up to the data."""
        fit, estimated = self.predictive
        return Posterior(fit, self.structure.span, self.smoothed, estimated=estimated)

    @cached_property
    def pointwise(self) -> Pointwise | None:
        """REML at each time, unless the covariance is itself a result or on a link scale."""
        if self.structure.options.covariance == "unstructured" or not self.likelihood.profiled:
            return None
        assert self.problem is not None and self.smoothed is not None
        return fit_pointwise(self.problem, self.structure, self.pilot + self.smoothed)

    def _second_moments(self) -> list[np.ndarray]:
        return [self.posterior.second_moment(a) for a in range(len(self.evaluation.roots))]

    @cached_property
    def covariances(self) -> list[np.ndarray]:
        """Each tier's covariance over (standardised term, mode), in the response's units.

        It is the random curves' mean square given the data, scaled to the `pointwise` variances.
        """
        fit, structure, pointwise = self.posterior.fit, self.structure, self.pointwise
        if structure.options.covariance == "unstructured":
            return [fit.scale * (root @ root.mT)[0] for root in fit.roots]
        ones = np.ones((structure.modes.size,) * 2)
        masks = [np.kron(link, ones) for link in links(structure)] + [ones]
        moments = [own * mask for own, mask in zip(self._second_moments(), masks, strict=False)]
        if pointwise is None or self.problem is None:
            return moments
        curves = pointwise.residual - self.noise_variances(pointwise.centres)
        targets = [*pointwise.factors, curves[None, None]]
        return [
            rescaled(moment, target, pointwise, structure.modes, self.problem.times) * mask
            for moment, target, mask in zip(moments, targets, masks, strict=False)
        ]

    def noise_variances(self, t: np.ndarray) -> np.ndarray:
        """The part of the residual variance at each time that is not a curve's own deviation."""
        pointwise, scale = self.pointwise, self.evaluation.scale
        if pointwise is None:
            return np.full(len(t), scale)
        residual = pointwise.at(pointwise.residual, t)
        own_curves = self.structure.options.residual == "smooth"
        return np.minimum(residual, scale) if own_curves else residual

    def pointwise_covariance(self, tier: int, t: np.ndarray) -> np.ndarray:
        """(time, term, term) covariance of a tier's standardised terms at equal times."""
        return at_equal_times(self.covariances[tier], self.structure.modes.evaluate(t))

    def random_curves(self, tier: int, t: np.ndarray) -> np.ndarray:
        """(level, term, time) predictions for a factor's own terms."""
        effects = self.structure.transforms[tier] @ self.predictor.effects(tier)
        return effects @ self.structure.modes.evaluate(t).T

    def random_errors(self, tier: int, t: np.ndarray) -> np.ndarray:
        """(level, term, time) standard errors of `random_curves`."""
        structure = self.structure
        transform = structure.transforms[tier]
        member = np.unique(structure.tiers[tier].codes, return_index=True)[1]
        curves = np.repeat(member, len(transform))
        queries = [
            replace(
                own.take(curves), weights=np.zeros((len(curves), own.weights.shape[1])), more=()
            )
            for own in structure.tiers
        ]
        queries[tier] = replace(queries[tier], weights=np.tile(transform, (len(member), 1)))
        variance = self.prediction_errors(queries, t)[..., 0, 0]
        return np.sqrt(np.maximum(variance, 0)).reshape(len(member), -1, len(t))

    def predicted(
        self, tiers: list[Tier], own_curves: bool = False
    ) -> tuple[Basis, dict[int, np.ndarray]]:
        """A basis, and for each channel the sums of the random curves of the rows of `tiers`."""
        structure = self.structure
        # How a level is shared out hardly matters to the sum of all sources, which tests read.
        predictor = replace(self.posterior, given=self.smoothed) if own_curves else self.predictor
        return structure.joint, structure.by_channel(predictor.random_part(tiers, own_curves))

    @cached_property
    def gap_shares(self) -> np.ndarray | None:
        """Where gaps were filled, each curve's `observed_shares`."""
        return observed_shares(self.problem) if self.structure.filled and self.problem else None

    def prediction_errors(self, queries: list[Tier], t: np.ndarray) -> np.ndarray:
        """(query, time, channel, channel) error covariance of sums of predicted curves."""
        structure, fit = self.structure, self.predictor.fit
        variance = self.predictor.variance(queries, structure.joint.evaluate(t))
        if self.gap_shares is not None and self.problem is not None:
            averages = average_covariances(fit.roots, structure.modes.size)
            unseen = unseen_variance(self.problem, self.gap_shares, structure, averages, queries, t)
            variance[..., 0, 0] += fit.scale * unseen
        return variance

    def with_random_curves(
        self, fixed: dict[int, np.ndarray], own_curves: bool
    ) -> tuple[Basis, dict[int, np.ndarray]]:
        """Add the random curves to each channel's (curve, mode) fixed part, in the joint basis."""
        basis, curves = self.predicted(self.structure.tiers, own_curves)
        for channel, own in fixed.items():
            curves[channel][:, : own.shape[1]] += own
        return basis, curves
