"""A fitted factor model, and its draws as functions of time in the data's units."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from curvemix.factor.gibbs.remainder import Remainder, find_remainder
from curvemix.factor.gibbs.sampler import State
from curvemix.factor.gibbs.sums import level_slices
from curvemix.factor.jackknife import Jackknife, jackknife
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
    remainders: dict[int, Remainder] = field(default_factory=dict)
    """By channel, the smooth variation beside the factors, on which the draws are conditional."""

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

    def find_remainders(self) -> dict[int, Remainder]:
        """By channel, any smooth variation left in the residuals of these draws."""
        sums, p, found = self.problem.sums, len(self.problem.sums.x), {}
        for d in range(len(self.problem.scale)):
            own = self.draws.coefficients[:, :, d]
            curves = sums.x.T @ own[:, :, :p] + self.draws.scores.mT @ own[:, :, p:]
            fitted = np.ascontiguousarray(np.moveaxis(curves.reshape(-1, *curves.shape[2:]), 0, -1))
            grams, products = sums.curve_grams(d), sums.products[0, d].T[..., None]
            left = products - grams @ fitted
            squares = sums.squares[0, d].sum() - np.vdot(fitted, products + left) / fitted.shape[2]
            points = sums.counts[0, d].sum()
            if squares > 1e-8 * points and (one := find_remainder(grams, left, squares, points)):
                found[d] = one
        return found

    @cached_property
    def jackknives(self) -> list[Jackknife]:
        """For each channel, the weighted fit of the mean, and each unit's influence on it.

        The weights take each basis function's variance and no correlations. Those were fitted to
        the same units, and would hide from the jackknife the very errors that it is to measure.
        """
        problem, p = self.problem, len(self.problem.sums.x)
        sums, found = replace(problem.sums, groups=problem.units.codes), []
        strengths = 1 / (1 / self.draws.strengths[..., :p]).mean(axis=(0, 1))
        squares = (self.draws.coefficients**2).mean(axis=(0, 1))
        for d, noise in enumerate(self.draws.variance.mean(axis=(0, 1))):
            between = squares[d, p : -self.ranks[-1]].sum(axis=0)
            within = squares[d, -self.ranks[-1] :].sum(axis=0)
            if d in self.remainders:
                within += np.diag(self.remainders[d].covariance)
            penalty = (strengths[d].T @ problem.prior.weights).ravel()
            found.append(jackknife(sums, d, noise, np.diag(within), np.diag(between), penalty))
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

    def remainder_covariance(self, level: str = "total") -> np.ndarray:
        """(channel, M, M) covariance of the remainders' coefficients, which belong to curves."""
        scale, size = self.problem.scale, self.problem.basis.size
        blocks = np.zeros((len(scale), size, size))
        for d, own in self.remainders.items():
            blocks[d] = own.covariance * scale[d] ** 2 * (level != "between")
        return blocks

    def remainder_variance(self, t: np.ndarray, level: str = "total") -> np.ndarray:
        """(channel, time)"""
        basis = self.problem.basis.evaluate(t)
        return np.vecdot(basis @ self.remainder_covariance(level), basis)

    def factor_covariance_draws(self, t: np.ndarray, level: str = "total") -> np.ndarray:
        """(chain, draw, channel x time, channel x time), without the remainders."""
        loadings = self.loadings(t, level)
        loadings = loadings.reshape(*loadings.shape[:3], -1)
        return loadings.mT @ loadings

    def covariance_draws(self, t: np.ndarray, level: str = "total") -> np.ndarray:
        """(chain, draw, channel x time, channel x time)"""
        basis, draws = self.problem.basis.evaluate(t), self.factor_covariance_draws(t, level)
        draws += block_diag(*(basis @ self.remainder_covariance(level) @ basis.T))
        return draws

    def coefficient_covariance(self, level: str = "total") -> np.ndarray:
        """(channel x M, channel x M) posterior mean covariance that the factors give."""
        own = self.loading_coefficients(level)
        flat = own.reshape(-1, own[0, 0, 0].size)
        return flat.T @ flat / (own.shape[0] * own.shape[1])

    def covariance(self, t: np.ndarray, level: str = "total") -> np.ndarray:
        """The mean of `covariance_draws`, without forming them."""
        basis = np.kron(np.eye(len(self.problem.scale)), self.problem.basis.evaluate(t))
        total = self.coefficient_covariance(level) + block_diag(*self.remainder_covariance(level))
        return basis @ total @ basis.T
