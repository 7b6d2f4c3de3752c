"""The fitted regression."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from curvemix.inference.infer import Functional, Sample, Sampling
from curvemix.inference.sign_flips import LocalFit
from curvemix.linalg.bases import Basis, Subspace
from curvemix.linalg.blocks import Block
from curvemix.linalg.chunks import each
from curvemix.linalg.regressors import Points, combine_channels
from curvemix.regression.influence import local_first_stage, local_least_squares
from curvemix.regression.problem import Problem
from curvemix.regression.tests_run import TestRun

if TYPE_CHECKING:
    from curvemix.regression.mixed.first_stage import MixedFit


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
class Fit:
    """Coefficient curves of the standardised columns, and each unit's part in them. No curves."""

    basis: Subspace
    transform: np.ndarray
    """Takes coefficients of the standardised columns to those of the user's."""
    constant: np.ndarray
    """Mask of the user's columns whose coefficient does not vary over time."""
    sampling: Sampling
    smoothing: np.ndarray
    edf: np.ndarray
    noise_variance: float
    errors: str

    @classmethod
    def of(
        cls,
        problem: Problem,
        sampling: Sampling,
        smoothing: np.ndarray,
        edf: np.ndarray,
        noise_variance: float,
        errors: str,
    ) -> Fit:
        columns = problem.spectrum.modes, problem.columns.transform, problem.design.constant
        return cls(*columns, sampling, smoothing, edf, float(noise_variance), errors)

    @property
    def coefficients(self) -> np.ndarray:
        """(column, mode)"""
        return self.sampling.estimate

    @property
    def flippable(self) -> bool:
        """Whether the errors come from one sample of independent units, for a test to flip."""
        return len(self.sampling.samples) == 1 and self.sampling.samples[0].sandwich

    def is_constant(self, contrasts: np.ndarray) -> bool:
        return not contrasts[..., ~self.constant].any()

    def curve(self, contrast: np.ndarray, t: np.ndarray, derivative: int = 0) -> Functional:
        """The values at `t` of the curve given by weights on the user's columns."""
        rows, constant = self.sampling.rows(t, derivative), self.is_constant(contrast)
        return Functional(contrast @ self.transform, rows, t, None, constant, derivative)

    def mean(self, contrast: np.ndarray, window: tuple[float, float]) -> Functional:
        """That curve's mean over a window."""
        cells = 20 * self.basis.size
        t = window[0] + (np.arange(cells) + 0.5) * ((window[1] - window[0]) / cells)
        row = self.basis.project(t[None], np.full((1, cells), 1 / cells))
        return Functional(contrast @ self.transform, row, t[:1], window, self.is_constant(contrast))


@dataclass(frozen=True)
class RegressionModel:
    """A fit, beside the curves that it was made from."""

    problem: Problem
    fit: Fit
    mixed: MixedFit | None = None
    """The covariance model, where the fit estimated one."""
    kernel: KernelFit | None = None
    first_stage: Sample | None = None
    """A mixed model's influence curves before smoothing."""
    pool: np.ndarray | None = None
    """With several responses, each unit's row in the scores of them all."""
    surface_smoothing: np.ndarray | None = None
    """For each surface that REML smoothed, its penalties' weights: across, and over time."""

    @cached_property
    def tests_run(self) -> list[TestRun]:
        """They answer again for a fit that was saved without its curves."""
        return []

    @cached_property
    def local(self) -> LocalFit:
        """What tests rest on. Least squares reads the curves again for it, so it waits for one."""
        problem = self.problem
        if self.mixed is None or self.first_stage is None:
            return local_least_squares(
                problem,
                self.fit.sampling.light - problem.unshifted(0),
                self.fit.coefficients,
                self.pool,
            )
        residuals = None
        if problem.family.gaussian and not problem.design.channels:
            subtract = partial(_less, *self.fitted_curves(own_curves=True))
            residuals = lambda: each(subtract, problem.points())  # noqa: E731
        coefficients = problem.unshifted(self.mixed.unsmoothed)
        return local_first_stage(problem, coefficients, self.first_stage, residuals, self.pool)

    def fitted_curves(self, own_curves: bool = False) -> tuple[Basis, dict[int, np.ndarray]]:
        """A basis, and for each channel what multiplies it in each curve's fit, on the link scale.

        Random curves of groups are included, and with `own_curves` each curve's own.
        """
        pieces = self.problem.columns.regressors.pieces
        fixed = {channel: piece @ self.fit.coefficients for channel, piece in pieces.items()}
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


def _less(basis: Basis, curves: dict[int, np.ndarray], points: Points) -> Points:
    return points._replace(y=points.y - combine_channels(points, basis, curves))
