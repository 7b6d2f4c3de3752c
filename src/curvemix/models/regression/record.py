"""The fitted regression."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from curvemix.models.regression.problem import Problem
from curvemix.numerics.bases import Subspace
from curvemix.numerics.estimate import Estimate
from curvemix.numerics.uncertainty import Smoother, Uncertainty

if TYPE_CHECKING:
    from curvemix.models.regression.mixed import MixedFit


@dataclass(frozen=True)
class Units:
    """The groups of curves that inference treats as independent."""

    name: str
    codes: np.ndarray
    count: int


@dataclass(frozen=True)
class RegressionModel:
    """Coefficient curves of the standardised columns, and how far to trust them."""

    problem: Problem
    smoothers: list[Smoother]
    """The estimate; then, where there is one, the lightly smoothed fit behind the bands."""
    smoothing: np.ndarray
    edf: np.ndarray
    noise_variance: float
    errors: str
    units: Units
    uncertainty: Uncertainty
    mixed: MixedFit | None = None
    """The covariance model, where the fit estimated one."""

    @property
    def coefficients(self) -> np.ndarray:
        """(column, mode), for the response itself."""
        return self.smoothers[0].coefficients

    def estimate(self, contrast: np.ndarray) -> Estimate:
        """The curve given by weights on the user's columns."""
        weights = contrast @ self.problem.columns.transform
        coefficients = [weights @ smoother.coefficients for smoother in self.smoothers]
        errors = self.uncertainty.of(self.smoothers, weights)
        return Estimate(self.problem.spectrum.modes, coefficients, errors, self.times)

    def fitted_curves(self, own_curves: bool = False) -> tuple[Subspace, np.ndarray]:
        """A basis, and each curve's fit in it: with its groups' random curves, or its own too."""
        fixed = self.problem.columns.x @ self.coefficients
        if self.mixed is None:
            return self.problem.spectrum.modes, fixed
        structure, tiers = self.mixed.structure, self.mixed.structure.tiers[:-1]
        curves = np.zeros((len(fixed), structure.joint.size))
        curves[:, : fixed.shape[1]] = fixed
        if tiers:
            codes, terms = [tier.groups for tier in tiers], [tier.weights for tier in tiers]
            curves[:, structure.span] += self.mixed.predicted(codes, terms)
        if own_curves and structure.options.residual == "smooth":
            curves[:, structure.span] += self.mixed.predictor.effects(len(tiers))[:, 0]
        return structure.joint, curves

    @property
    def times(self) -> np.ndarray:
        """Where bands are calibrated and tests made: the observed times, unless few or many."""
        times, most = self.problem.times, max(128, 4 * self.problem.spectrum.modes.size)
        if len(times) > most:
            return np.linspace(times[0], times[-1], most)
        between = -(-40 // len(times))
        places = np.arange((len(times) - 1) * between + 1) / between
        return np.interp(places, np.arange(len(times)), times)
