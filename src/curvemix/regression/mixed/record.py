"""The first stage of a mixed fit, and the random curves that follow from it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from curvemix.linalg.bases import Subspace
from curvemix.regression.mixed.adapt import adapted_moments
from curvemix.regression.mixed.covariance import Component
from curvemix.regression.mixed.likelihood import Evaluation, Likelihood
from curvemix.regression.mixed.optimise import OptimiserRecord
from curvemix.regression.mixed.posterior import Posterior
from curvemix.regression.mixed.structure import Structure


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

    @property
    def likelihood(self) -> Likelihood:
        return self.evaluation.likelihood

    @property
    def memory(self) -> float | None:
        """Log time constant of serial correlation."""
        return self.evaluation.memory

    @cached_property
    def posterior(self) -> Posterior:
        return Posterior(self.evaluation, self.structure.span)

    @cached_property
    def predictor(self) -> Posterior:
        """Random curves about the smoothed coefficients, so that the two add up to the data."""
        return replace(self.posterior, given=self.smoothed)

    @cached_property
    def covariances(self) -> list[np.ndarray]:
        """Each tier's covariance over (standardised term, mode), in the response's units.

        The smooth model says little about how the variance changes over time. So it serves as a
        prior, and this is the covariance of the random curves given the data.
        """
        fit, structure = self.posterior.fit, self.structure
        if structure.options.covariance == "unstructured":
            return [fit.scale * (root @ root.mT)[0] for root in fit.roots]
        links = [np.zeros(root.shape[1:]) for root in fit.roots]
        for component in self.components:
            links[component.tier][np.ix_(component.rows, component.rows)] = 1
        refit = structure.n_channels == 1 and self.likelihood.profiled
        return adapted_moments(self.posterior, structure.tiers, links, structure.varying, refit)

    def pointwise_covariance(self, tier: int, t: np.ndarray) -> np.ndarray:
        """(time, term, term) covariance of a tier's standardised terms at equal times."""
        rows = self.structure.modes.evaluate(t)
        q = rows.shape[1]
        r = len(self.covariances[tier]) // q
        split = self.covariances[tier].reshape(r, q, r, q).transpose(0, 2, 1, 3)
        return np.einsum("abtk,tk->tab", rows @ split, rows)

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
        variance = self.posterior.variance(queries, structure.joint.evaluate(t))[..., 0, 0]
        return np.sqrt(np.maximum(variance, 0)).reshape(len(member), -1, len(t))

    def with_random_curves(
        self, fixed: dict[int, np.ndarray], own_curves: bool
    ) -> tuple[Subspace, dict[int, np.ndarray]]:
        """Add the random curves to each channel's (curve, mode) fixed part, in the joint basis."""
        structure = self.structure
        curves = structure.by_channel(self.predictor.random_part(structure.tiers, own_curves))
        for channel, own in fixed.items():
            curves[channel][:, : own.shape[1]] += own
        return structure.joint, curves
