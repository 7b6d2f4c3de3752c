"""A fitted factor model, and its draws as functions of time in the data's units."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from curvemix.factor.gibbs.remainder import Remainder, find_remainder
from curvemix.factor.gibbs.sampler import State
from curvemix.factor.gibbs.sums import level_slices
from curvemix.factor.options import Schedule
from curvemix.factor.problem import Problem


@dataclass(frozen=True, eq=False)
class FactorModel:
    """Posterior draws, whose arrays begin (chain, draw)."""

    problem: Problem
    ranks: tuple[int, ...]
    """One number, or (between, within)."""
    schedule: Schedule
    draws: State
    selection: pd.DataFrame | None

    @property
    def levels(self) -> dict[str, slice]:
        """The regressors that make up each covariance."""
        p = len(self.problem.design.columns)
        total = {"total": slice(p, p + sum(self.ranks))}
        if len(self.ranks) == 1:
            return total
        return total | dict(zip(("between", "within"), level_slices(p, self.ranks), strict=True))

    @property
    def noise_sd(self) -> np.ndarray:
        """(chain, draw, channel)"""
        return np.sqrt(self.draws.variance) * self.problem.scale

    @cached_property
    def remainders(self) -> dict[int, Remainder]:
        """By channel, any smooth variation left in the residuals. None is sought at given noise."""
        sums, found = self.problem.sums, {}
        if self.problem.prior.noise_variance is not None:
            return {}
        for d in range(len(self.problem.scale)):
            fitted = self.fitted(d, sum(self.ranks))
            grams, products = np.ascontiguousarray(sums.grams[0, d].T), sums.products[0, d].T
            left = products - (grams @ fitted[..., None])[..., 0]
            squares = sums.squares[0, d].sum() - np.vdot(fitted, products + left)
            points = sums.counts[0, d].sum()
            if squares > 1e-8 * points and (one := find_remainder(grams, left, squares, points)):
                found[d] = one
        return found

    def fitted(self, channel: int, n_factors: int) -> np.ndarray:
        """(curve, M) posterior mean of the mean plus the first factors, in the sampler's units."""
        x, own = self.problem.sums.x, self.draws.coefficients[:, :, channel]
        scores, loadings = (
            self.draws.scores[:, :, :n_factors],
            own[:, :, len(x) :][:, :, :n_factors],
        )
        factors = np.tensordot(scores, loadings, ([0, 1, 2], [0, 1, 2])) / own[..., 0, 0].size
        return factors + x.T @ own[:, :, : len(x)].mean(axis=(0, 1))

    def combination(self, weights: np.ndarray, t: np.ndarray) -> np.ndarray:
        """(chain, draw, channel, time) a weighted sum of the coefficient curves."""
        problem, weights = self.problem, weights @ self.problem.columns.transform
        curves = weights @ self.draws.coefficients[..., : len(weights), :]
        shift = problem.shift * (weights @ problem.columns.unity)
        return curves @ problem.basis.evaluate(t).T * problem.scale[:, None] + shift[:, None]

    def loading_coefficients(self, level: str = "total") -> np.ndarray:
        """(chain, draw, factor, channel, M)"""
        own = self.draws.coefficients[..., self.levels[level], :]
        return own.swapaxes(2, 3) * self.problem.scale[:, None]

    def loadings(self, t: np.ndarray, level: str = "total") -> np.ndarray:
        """(chain, draw, factor, channel, time)"""
        return np.tensordot(self.loading_coefficients(level), self.problem.basis.evaluate(t).T, 1)

    def covariance_draws(self, t: np.ndarray, level: str = "total") -> np.ndarray:
        """(chain, draw, channel x time, channel x time)"""
        loadings = self.loadings(t, level)
        loadings = loadings.reshape(*loadings.shape[:3], -1)
        return loadings.mT @ loadings

    def coefficient_covariance(self, level: str = "total") -> np.ndarray:
        """(channel x M, channel x M) posterior mean covariance of a curve's coefficients."""
        own = self.loading_coefficients(level)
        flat = own.reshape(-1, own[0, 0, 0].size)
        return flat.T @ flat / (own.shape[0] * own.shape[1])

    def covariance(self, t: np.ndarray, level: str = "total") -> np.ndarray:
        """The mean of `covariance_draws`, without forming them."""
        basis = np.kron(np.eye(len(self.problem.scale)), self.problem.basis.evaluate(t))
        return basis @ self.coefficient_covariance(level) @ basis.T
