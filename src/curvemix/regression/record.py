"""The fitted regression."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from curvemix.inference.estimate import Estimate
from curvemix.inference.uncertainty import Smoother, Uncertainty
from curvemix.linalg.bases import Subspace
from curvemix.linalg.blocks import Block
from curvemix.linalg.regressors import combine_channels
from curvemix.regression.problem import Problem

if TYPE_CHECKING:
    from curvemix.regression.mixed.record import MixedFit


@dataclass(frozen=True)
class Units:
    """The groups of curves that inference treats as independent."""

    name: str
    codes: np.ndarray
    count: int


@dataclass(frozen=True)
class KernelFit:
    """The settings of a kernel method."""

    method: str
    kernel: str
    bandwidth: float
    degree: int
    validation: np.ndarray | None
    """(2, n) bandwidths and their cross-validation errors, if the bandwidth was chosen."""
    nodes: np.ndarray
    """The times at which the local regressions were solved."""
    filled: np.ndarray
    """The times at which the first of two steps borrowed from neighbouring times."""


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
    kernel: KernelFit | None = None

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

    def fitted_curves(self, own_curves: bool = False) -> tuple[Subspace, dict[int, np.ndarray]]:
        """A basis, and for each channel what multiplies it in each curve's fit, on the link scale.

        Random curves of groups are included, and with `own_curves` each curve's own.
        """
        pieces = self.problem.columns.regressors.pieces
        fixed = {channel: piece @ self.coefficients for channel, piece in pieces.items()}
        if self.mixed is None:
            return self.problem.spectrum.modes, fixed
        return self.mixed.with_random_curves(fixed, own_curves)

    def fitted_blocks(self, own_curves: bool = False) -> Iterator[tuple[Block, np.ndarray]]:
        """The response per trial, each block with its fitted mean."""
        basis, curves = self.fitted_curves(own_curves)
        for points, (offset, trials) in self.problem.design.points():
            rows, t, y, _ = points
            link = combine_channels(points, basis, curves) + (0.0 if offset is None else offset)
            y = y if trials is None else y / np.where(trials > 0, trials, np.nan)
            yield Block(rows, t, (y,)), self.problem.family.inverse_link(link)

    @property
    def times(self) -> np.ndarray:
        """Where bands are calibrated and tests made: the observed times, unless few or many."""
        times, most = self.problem.times, max(128, 4 * self.problem.spectrum.modes.size)
        if len(times) > most:
            return np.linspace(times[0], times[-1], most)
        between = -(-40 // len(times))
        places = np.arange((len(times) - 1) * between + 1) / between
        return np.interp(places, np.arange(len(times)), times)
