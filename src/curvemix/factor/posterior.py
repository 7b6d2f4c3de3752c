"""A fitted factor model, and its draws as functions of time in the data's units."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from curvemix.factor.borrowing import choose_ridge, shared_parts
from curvemix.factor.gibbs.prior import LEAN_VARIANCE
from curvemix.factor.gibbs.sampler import State
from curvemix.factor.gibbs.sums import level_slices
from curvemix.factor.gibbs.variates import bartlett
from curvemix.factor.jackknife import Jackknife, jackknife
from curvemix.factor.options import Schedule
from curvemix.factor.participants import between_loadings
from curvemix.factor.problem import Problem
from curvemix.factor.remainder import Remainder, find_remainder
from curvemix.factor.sampled import Sampled, summarise
from curvemix.linalg.batched import matrix_roots
from curvemix.linalg.grids import evenly_chosen

# A remainder's draws vary in so many leading directions, which bounds their memory.
_VARIED = 20
# Each draw of the whole curves holds all the units, so a few give their moments closely.
_CURVE_DRAWS = 40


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
    cautious: bool = True
    """Whether limits of curves and covariances allow for the fit's optimism. Not in format 1."""
    steady: tuple[int, ...] = ()
    """The channels whose process has no spread, so that all the units inform a thin end."""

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
            prior = 1 / (strengths[d].T @ problem.prior.weights)
            if problem.prior.rates is not None:
                prior += LEAN_VARIANCE * (between + within)
            if d in self.remainders:
                within += np.diag(self.remainders[d].covariance)
            penalty = 1 / prior.ravel()
            found.append(jackknife(sums, d, noise, np.diag(within), np.diag(between), penalty))
        return found

    @cached_property
    def sampled(self) -> Sampled | None:
        """None in files before format 3, and under a fixed prior, whose posterior is reported."""
        if self.problem.prior.rates is None:
            return None
        return summarise(self.problem, self._curve_draws())

    def _curve_draws(self) -> Iterator[np.ndarray]:
        """(channel, curve, M) draws of factors plus remainder, in the data's units."""
        sums, p = self.problem.sums, len(self.problem.sums.x)
        rng, given = np.random.default_rng(self.schedule.seed), {}
        for d, own in self.remainders.items():
            spread = own.condition(sums.curve_grams(d))[1]
            given[d] = spread / own.noise_variance, matrix_roots(spread).mT
        places = np.array([*np.ndindex(self.draws.variance.shape[:2])])
        for chain, draw in evenly_chosen(places, _CURVE_DRAWS):
            coefficients = self.draws.coefficients[chain, draw]
            curves = self.draws.scores[chain, draw].T @ coefficients[:, p:]
            for d, (gain, root) in given.items():
                fitted = (curves[d] + sums.x.T @ coefficients[d, :p])[..., None]
                left = sums.products[0, d].T[..., None] - sums.curve_grams(d) @ fitted
                curves[d] += (gain @ left + root @ rng.standard_normal(fitted.shape))[..., 0]
            yield curves * self.problem.scale[:, None, None]

    def widened(self) -> FactorModel:
        """With the loadings from which the limits of variances and covariances are read."""
        if len(self.ranks) == 1 or not self.cautious or self.problem.prior.rates is None:
            return self
        own, level = self.draws.coefficients, self.levels["between"]
        between = between_loadings(self.problem.sums, self.draws, self.ranks[0], self.schedule.seed)
        parts = own[..., : level.start, :], between, own[..., level.stop :, :]
        draws = self.draws._replace(coefficients=np.concatenate(parts, axis=-2))
        return replace(self, ranks=(between.shape[-2], self.ranks[1]), draws=draws)

    @cached_property
    def sharing(self) -> tuple[np.ndarray, dict[int, Remainder]] | None:
        """The part of curves' factors that channels can be trusted to share, as a map of their
        loadings; and the remainders with the rest moved into them."""
        if not self.remainders or len(self.problem.scale) == 1:
            return None
        sums, draws, size = self.problem.sums, self.draws, self.problem.basis.size
        factors, white = self.curve_factor_covariances(), draws.variance.mean((0, 1))
        left = [
            self.remainders.get(d, Remainder(np.zeros((size, size)), noise))
            for d, noise in enumerate(white)
        ]
        totals = factors + [own.covariance for own in left]
        grams = np.ascontiguousarray(np.moveaxis(sums.grams[0], -1, 1))
        metrics = grams.sum(axis=1) / sums.counts[0].sum(axis=1)[:, None, None]
        curves, spreads = np.empty(grams.shape[:3]), np.empty_like(totals)
        for d, own in enumerate(left):
            spread = Remainder(totals[d], own.noise_variance).condition(grams[d])[1]
            centre = self.fitted(d, sum(self.ranks[:-1]))[..., None]
            residual = sums.products[0, d].T[..., None] - grams[d] @ centre
            curves[d], spreads[d] = (spread @ residual)[..., 0] / own.noise_variance, spread.mean(0)
        ridge = choose_ridge(curves, spreads, grams, metrics, sums.units)
        shared = shared_parts(totals, metrics, ridge)
        kept = totals - shared @ factors @ shared.mT
        return shared, {d: replace(own, covariance=kept[d]) for d, own in enumerate(left)}

    def fitted(self, channel: int, n_factors: int) -> np.ndarray:
        """(curve, M) posterior mean of the mean plus the first factors, in the sampler's units."""
        x, own = self.problem.sums.x, self.draws.coefficients[:, :, channel]
        scores, loadings = (
            self.draws.scores[:, :, :n_factors],
            own[:, :, len(x) :][:, :, :n_factors],
        )
        factors = np.tensordot(scores, loadings, ([0, 1, 2], [0, 1, 2])) / own[..., 0, 0].size
        return factors + x.T @ own[:, :, : len(x)].mean(axis=(0, 1))

    def curve_factor_covariances(self) -> np.ndarray:
        """(channel, M, M) posterior mean of what curves' own factors give, in the same units."""
        loadings = self.draws.coefficients[..., -self.ranks[-1] :, :]
        stacked = np.moveaxis(loadings, 2, 0).reshape(loadings.shape[2], -1, loadings.shape[-1])
        return stacked.mT @ stacked / self.draws.variance[..., 0].size

    def deviations(self) -> np.ndarray:
        """(channel, curve, M) posterior mean of factors plus remainder, in the data's units."""
        sums, found = self.problem.sums, []
        for d, scale in enumerate(self.problem.scale):
            fitted = self.fitted(d, sum(self.ranks))
            if own := self.remainders.get(d):
                grams = sums.curve_grams(d)
                left = sums.products[0, d].T[..., None] - grams @ fitted[..., None]
                fitted += (own.condition(grams)[1] @ left)[..., 0] / own.noise_variance
            found.append((fitted - self.fitted(d, 0)) * scale)
        return np.array(found)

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

    def remainder_draws(self, channel: int, t: np.ndarray, level: str = "total") -> np.ndarray:
        """(chain, draw, k, time) loadings of a channel's remainder, which may have none.

        The sampler holds its covariance fixed, so these add the Wishart error of an estimate from
        that many curves. Their covariances average exactly to the estimate.
        """
        lead, (p, n) = self.draws.variance.shape[:2], self.problem.sums.x.shape
        if channel not in self.remainders or level == "between":
            return np.zeros((*lead, 0, len(t)))
        sizes, turns = np.linalg.eigh(self.remainder_covariance()[channel])
        root = (self.problem.basis.evaluate(t) @ turns * np.sqrt(np.maximum(sizes, 0))).T[::-1]
        size, rng = min(len(root), _VARIED), np.random.default_rng([self.schedule.seed, channel])
        mixing = bartlett(rng, n - p, (lead[0] * lead[1], size, size)).mT.reshape(-1, size)
        average = np.linalg.cholesky(mixing.T @ mixing / (lead[0] * lead[1]))
        draws = np.tile(root, (*lead, 1, 1))
        varied = mixing @ np.linalg.solve(average.T, root[:size])
        draws[:, :, :size] = varied.reshape(*lead, size, len(t))
        return draws

    def variance_draws(self, t: np.ndarray, level: str = "total") -> np.ndarray:
        """(chain, draw, channel, time) of factors plus remainder."""
        variances = (self.loadings(t, level) ** 2).sum(axis=2)
        for d in self.remainders:
            variances[:, :, d] += (self.remainder_draws(d, t, level) ** 2).sum(axis=2)
        return variances

    def cross_covariance_draws(self, t: np.ndarray, level: str = "total") -> dict[str, np.ndarray]:
        """(chain, draw, time) for each pair of channels, at the same time."""
        own = zip(
            self.problem.design.responses, np.moveaxis(self.loadings(t, level), 3, 0), strict=True
        )
        return {f"{a}, {b}": (x * y).sum(axis=2) for (a, x), (b, y) in combinations(own, 2)}

    def factor_covariance_draws(self, t: np.ndarray, level: str = "total") -> np.ndarray:
        """(chain, draw, channel x time, channel x time), without the remainders."""
        loadings = self.loadings(t, level)
        loadings = loadings.reshape(*loadings.shape[:3], -1)
        return loadings.mT @ loadings

    def covariance_draws(self, t: np.ndarray, level: str = "total") -> np.ndarray:
        """(chain, draw, channel x time, channel x time)"""
        draws = self.factor_covariance_draws(t, level)
        for d in self.remainders:
            own, block = self.remainder_draws(d, t, level), slice(d * len(t), (d + 1) * len(t))
            draws[..., block, block] += own.mT @ own
        return draws

    def coefficient_covariance(self, level: str = "total") -> np.ndarray:
        """The estimate: `posterior_covariance`, or with participants an analysis of variance."""
        if len(self.ranks) == 1 or self.sampled is None:
            return self.posterior_covariance(level)
        between, within = self.sampled.covariances
        return {"between": between, "within": within, "total": between + within}[level]

    def posterior_covariance(self, level: str = "total") -> np.ndarray:
        """(channel x M, channel x M) posterior mean covariance of factors plus remainders."""
        own = self.loading_coefficients(level)
        flat = own.reshape(-1, own[0, 0, 0].size)
        factors = flat.T @ flat / (own.shape[0] * own.shape[1])
        return factors + block_diag(*self.remainder_covariance(level))

    def covariance(self, t: np.ndarray, level: str = "total") -> np.ndarray:
        """(channel x time, channel x time) the estimate."""
        basis = np.kron(np.eye(len(self.problem.scale)), self.problem.basis.evaluate(t))
        return basis @ self.coefficient_covariance(level) @ basis.T
