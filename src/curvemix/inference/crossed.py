"""Sampling error when several crossed factors are each a sample."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from curvemix.inference.uncertainty import Errors, Smoother, Uncertainty
from curvemix.linalg.mode_blocks import contract


@dataclass(frozen=True)
class CrossedUncertainty(Uncertainty):
    """`scores` are those of the cells, given every factor's random curves.

    A factor's own sandwich holds its variance and that of the cells. So the total is the cells'
    plus each factor's excess over it (Cameron, Gelbach and Miller 2011). That sets its size. Its
    shape is a mixture of the sandwiches, which keeps it positive at every time. If `covariance`
    is given it replaces the total, and the sandwiches only set the degrees of freedom.
    """

    factors: tuple[Uncertainty, ...] = ()

    @property
    def _cells(self) -> Uncertainty:
        return Uncertainty(self.scores, df=self.df)

    def pointwise(self, smoother: Smoother, rows: np.ndarray) -> np.ndarray:
        """Right in its correlations; callers rescale it to the variances that `of` gives."""
        if self.covariance is not None:
            return Uncertainty(covariance=self.covariance).pointwise(smoother, rows)
        return np.sum([factor.pointwise(smoother, rows) for factor in self.factors], axis=0)

    def of(self, smoothers: list[Smoother], contrast: np.ndarray) -> list[Errors]:
        by_factor = [factor.of(smoothers, contrast) for factor in self.factors]
        combined = []
        for position, cells in enumerate(self._cells.of(smoothers, contrast)):
            base = size = np.trace(cells.sampling)
            mixture, left, noisiness = np.zeros_like(cells.sampling), 1.0, base**2 / self.df
            for errors in (each[position] for each in by_factor):
                sampling = errors.sampling * np.median(errors.inflation)
                own = max(np.trace(sampling), 1e-300)
                excess = max(own - base, 0)
                mixture += sampling * (excess / own)
                size, left = size + excess, left - excess / own
                noisiness += excess * own / np.median(errors.df)
            mixture += max(left, 0) * cells.sampling
            total = mixture * (size / max(np.trace(mixture), 1e-300))
            df = np.trace(total) ** 2 / max(noisiness, 1e-300)
            if self.covariance is not None:
                total = contract(smoothers[position].gain, contrast, self.covariance)
            df, least = np.array([max(df, 1.0)]), self.floor(smoothers[position], contrast, total)
            combined.append(replace(cells, sampling=total, df=df, least=least))
        return combined
