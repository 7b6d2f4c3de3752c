"""Gibbs sampling, with moves along the directions in which the likelihood is flat."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from curvemix.factor.gibbs.draws import gaussian, rescaling, wishart
from curvemix.factor.gibbs.prior import NOISE_DF, Prior, owners, shape_df
from curvemix.factor.gibbs.scores import Conditional
from curvemix.factor.gibbs.start import first_scores
from curvemix.factor.gibbs.sums import Sums, level_slices


class State(NamedTuple):
    """The unknowns of each chain. In stored draws, a draw axis follows the batch."""

    coefficients: np.ndarray
    """(batch, channel, regressor, M): the mean's coefficients, then the loadings."""
    scores: np.ndarray
    """(batch, factor, curve); a participant's scores are repeated for each of their curves."""
    variance: np.ndarray
    """(batch, channel) of the noise."""
    strengths: np.ndarray
    """(batch, channel, band, column or level)"""
    shapes: np.ndarray
    """(batch, regressor, regressor): the identity for the mean, then each level's shape."""


class Sampler:
    """A batch of chains. Without `moves` it is plain Gibbs, which serves as a benchmark."""

    def __init__(
        self,
        sums: Sums,
        prior: Prior,
        ranks: tuple[int, ...],
        batch: int,
        rng: np.random.Generator,
        moves: bool = True,
    ) -> None:
        self.prior, self.ranks, self.rng, self.moves = prior, ranks, rng, moves
        (p, n), (channels, size) = sums.x.shape, sums.products.shape[1:3]
        q = p + sum(ranks)
        self._levels, self._owners = level_slices(p, ranks), owners(p, ranks)
        self._membership = np.eye(p + len(ranks))[self._owners]
        self._gamma_shapes = 1 + np.outer((prior.weights > 0).sum(1), self._membership.sum(0)) / 2
        self._pairs, pair = _packing(q)
        self._cells, self._cell = _packing(size)
        unpack = pair[:, None, :, None] * len(self._cells[0]) + self._cell[None, :, None, :]
        self._unpack = unpack.reshape(q * size, q * size)
        self._diagonal = np.flatnonzero(np.equal(*self._cells))
        self.observe(sums)

        # Curves' scores can trade with all earlier regressors; a participant's, only with those
        # combinations of columns that are constant within participants.
        self._trades: list[tuple[np.ndarray, np.ndarray | slice]] = [
            (np.eye(q)[: self._levels[-1].start], slice(None))
        ]
        if len(ranks) == 2:
            within = sums.x - sums.x[:, sums.first][:, sums.units]
            directions, sizes, _ = np.linalg.svd(within, full_matrices=False)
            steady = directions.T[sizes <= 1e-11 * np.linalg.norm(sums.x)]
            self._trades.insert(0, (steady @ np.eye(q)[:p], sums.first))

        self._regressors = np.empty((batch, q, n))
        self._regressors[:, :p] = sums.x
        strengths = np.ones((batch, channels, len(prior.weights), p + len(ranks)))
        known = prior.noise_variance
        self.state = State(
            np.zeros((batch, channels, q, size)),
            self._regressors[:, p:],
            np.ones((batch, channels)) * (0.25 if known is None else known),
            strengths * (0.1 if prior.strengths is None else prior.strengths),
            np.tile(np.eye(q), (batch, 1, 1)),
        )
        self.state.scores[:] = first_scores(rng, sums, prior.weights.sum(axis=0), ranks, batch)

    def observe(self, sums: Sums) -> None:
        """Condition on these data from now on. Their design must be the one given at first."""
        self.sums = sums
        grams = sums.grams if sums.common is None else sums.common[0][None, ..., None]
        self._packed_grams = np.ascontiguousarray(grams[:, :, *self._cells].mT)
        self._squares, self._counts = sums.squares.sum(axis=-1), sums.counts.sum(axis=-1)

    def run(
        self, warmup: int, draws: int, thin: int = 1, step: Callable[[], None] = lambda: None
    ) -> State:
        """Keep `draws` states, `thin` sweeps apart, after the warm-up."""
        kept = State(*(np.empty((len(part), draws, *part.shape[1:])) for part in self.state))
        for _ in range(warmup):
            self.sweep()
            step()
        for draw in range(draws):
            for _ in range(thin):
                self.sweep()
                step()
            for store, part in zip(kept, self.state, strict=True):
                store[:, draw] = part
        return kept

    def sweep(self) -> None:
        """Update every unknown once."""
        state = self.state
        self._draw_coefficients_and_noise()
        if self.prior.rates is not None:
            self._draw_smoothness(self.prior.rates)
        conditional = Conditional(self.sums, state.coefficients, state.variance, self.ranks)
        state.scores[:] = conditional.scores(self.rng)
        if self.moves:
            for position in range(len(self.ranks)):
                self._shift(position)
                self._transform(position)

    def _precisions(self) -> np.ndarray:
        """(batch, channel, band, regressor, regressor) prior precision at a weight of 1."""
        return self.state.strengths[..., self._owners, None] * self.state.shapes[:, None, None]

    def _roughness(self) -> np.ndarray:
        """The coefficients' weighted cross-products, shaped as `_precisions`."""
        coefficients = self.state.coefficients[:, :, None]
        return (coefficients * self.prior.weights[:, None]) @ coefficients.mT

    def _draw_coefficients_and_noise(self) -> None:
        state, regressors, (first, second) = self.state, self._regressors, self._pairs
        batch, channels = state.variance.shape
        if self.sums.common is None:
            pairs = (regressors[:, first] * regressors[:, second])[:, None]
        else:
            weighted = regressors[:, None] * self.sums.common[1][:, :, None]
            pairs = (weighted @ regressors[:, None].mT)[..., first, second, None]
        packed = pairs @ self._packed_grams
        linear = (regressors[:, None] @ self.sums.products.mT).reshape(batch, channels, -1)
        variance = state.variance[..., None]
        total = packed / variance[..., None]
        total[..., self._diagonal] += self._precisions()[..., first, second].mT @ self.prior.weights
        precision = total.reshape(batch, channels, -1).take(self._unpack, axis=-1)
        drawn = gaussian(self.rng, precision, linear / variance)
        state.coefficients[:] = drawn.reshape(state.coefficients.shape)
        if self.prior.noise_variance is not None:
            return
        own = state.coefficients
        grams = packed.take(self._cell, axis=-1)
        fitted = np.vecdot(own[:, :, first], (grams @ own[:, :, second, :, None])[..., 0])
        squares = self._squares + fitted @ (1.0 + (first != second)) - 2 * np.vecdot(drawn, linear)
        # The floor keeps curves without noise from making the next precision singular.
        squares = np.maximum(squares, 1e-12 * self._squares + 1e-9 * self._counts)
        # A half-t is a mixture of inverse gammas: draw the mixing rate, then the variance.
        gamma = self.rng.standard_gamma
        rate = gamma((NOISE_DF + 1) / 2, squares.shape) / (1 / state.variance + 1 / NOISE_DF)
        shape = (NOISE_DF + self._counts) / 2
        state.variance[:] = (rate + squares / 2) / gamma(shape, squares.shape)

    def _draw_smoothness(self, rates: np.ndarray) -> None:
        state, roughness = self.state, self._roughness()
        sizes = np.vecdot(roughness, state.shapes[:, None, None]) @ self._membership
        gammas = self.rng.standard_gamma(self._gamma_shapes, sizes.shape)
        state.strengths[:] = gammas / (rates + sizes / 2)
        total = np.einsum("bdgq,bdgqr->bqr", state.strengths[..., self._owners], roughness)
        rows = state.coefficients[0, :, 0].size
        for level, rank in zip(self._levels, self.ranks, strict=True):
            rate = total[:, level, level] + np.eye(rank)
            state.shapes[:, level, level] = wishart(self.rng, shape_df(rank) + rows, rate)

    def _shift(self, position: int) -> None:
        """Add multiples of other regressors to the scores, and offset their coefficients."""
        level, (trades, units) = self._levels[position], self._trades[position]
        if not len(trades):
            return
        regressors, coefficients = self._regressors, self.state.coefficients
        batch, rank, count = len(regressors), self.ranks[position], len(trades)
        features, roughness = trades @ regressors, self._roughness()[..., level]
        own, pulls = features[..., units], trades @ self._precisions()
        linear = (pulls @ roughness).sum(axis=(1, 2)) - own @ regressors[:, level][..., units].mT
        precision = np.einsum("bdgrs,bdgkl->brksl", pulls @ trades.T, roughness[..., level, :])
        precision += (own @ own.mT)[:, :, None, :, None] * np.eye(rank)[:, None]
        precision = precision.reshape(batch, count * rank, -1)
        shift = gaussian(self.rng, precision, linear.reshape(batch, -1)).reshape(batch, count, rank)
        regressors[:, level] += shift.mT @ features
        coefficients -= (trades.T @ shift)[:, None] @ coefficients[:, :, level]

    def _transform(self, position: int) -> None:
        """Multiply the scores by a matrix A, and the loadings by its inverse.

        A learned shape is carried along with the loadings. Their prior then cancels, the shape acts
        as a few more scores, and their new scatter is exactly Wishart: nothing is rejected.
        """
        state, level, rank = self.state, self._levels[position], self.ranks[position]
        scores = self._regressors[:, level][..., self._trades[position][1]]
        scatter, count = scores @ scores.mT, scores.shape[-1]
        if self.prior.rates is None:
            matrix = self._accepted_transform(position, scatter, count)
        else:
            shape = state.shapes[:, level, level]
            matrix = rescaling(self.rng, count + shape_df(rank), scatter + shape)
            shape[:] = matrix @ shape @ matrix.mT
        self._regressors[:, level] = matrix @ self._regressors[:, level]
        loadings = state.coefficients[:, :, level]
        loadings[:] = np.linalg.inv(matrix).mT[:, None] @ loadings

    def _accepted_transform(self, position: int, scatter: np.ndarray, count: int) -> np.ndarray:
        """Under a fixed prior, propose from a Wishart that has the target's peak in each direction.

        The target of W = A'A is |W|^(excess / 2) exp(-tr(W scatter + W^-1 size) / 2). The peak is
        the same from wherever A is applied, so this is an independence sampler.
        """
        level, rank = self._levels[position], self.ranks[position]
        strengths = self.state.strengths[..., self._owners[level.start]]
        size = np.einsum("bdg,bdgkl->bkl", strengths, self._roughness()[..., level, level])
        excess, root = count - self.state.coefficients[0, :, 0].size, np.linalg.cholesky(scatter)
        pulls, turn = np.linalg.eigh(root.mT @ size @ root)
        curvatures = np.sqrt(excess**2 + 4 * np.maximum(pulls, 1e-6))
        df, axes = np.maximum(curvatures[:, 0], rank), root @ turn
        rate = axes * (2 * df[:, None] / (excess + curvatures))[:, None] @ axes.mT
        matrix = rescaling(self.rng, df[:, None], rate)
        inverse, rest = np.linalg.inv(matrix), scatter - rate
        change = inverse.mT @ size @ inverse - size + matrix @ rest @ matrix.mT - rest
        log_ratio = (excess - df) * np.linalg.slogdet(matrix)[1] - np.einsum("bkk->b", change) / 2
        accepted = log_ratio > -self.rng.standard_exponential(len(df))
        return np.where(accepted[:, None, None], matrix, np.eye(rank))


def _packing(size: int) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray]:
    """The cells of a symmetric matrix's upper triangle, and every cell's place among them."""
    rows, columns = np.triu_indices(size)
    place = np.empty((size, size), np.intp)
    place[rows, columns] = place[columns, rows] = np.arange(len(rows))
    return (rows, columns), place
