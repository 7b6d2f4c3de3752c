"""The scores given everything else: one elimination serves draws, means and densities."""

from __future__ import annotations

import numpy as np

from curvemix.factor.gibbs.sums import Sums


class Conditional:
    """The joint Gaussian of participants' and curves' scores.

    `coefficients` is (batch, channel, regressor, M), and `variance` is (batch, channel). Each
    curve's scores are eliminated first, which leaves a small system for each participant.
    """

    def __init__(
        self, sums: Sums, coefficients: np.ndarray, variance: np.ndarray, ranks: tuple[int, ...]
    ) -> None:
        self.sums, self.coefficients, self.variance = sums, coefficients, variance
        (p, n), total, size = sums.x.shape, sum(ranks), coefficients.shape[-1]
        batch, channels = variance.shape
        self.shared = total - ranks[-1]
        weighted = coefficients[:, :, p:] / variance[:, :, None, None]
        if sums.common is None:
            half = weighted @ sums.grams.reshape(-1, channels, size, size * n)
            half = half.reshape(batch, channels, total, size, n)
            cross = (coefficients[:, :, None] @ half).sum(axis=1)
        else:
            grams, weights = sums.common
            cross = (weighted @ grams @ coefficients.mT).reshape(batch, channels, -1).mT @ weights
            cross = cross.reshape(batch, total, -1, n)
        # Each row holds the linear term, then the precision. Curves are innermost, for speed.
        system = np.empty((batch, total, 1 + total, n))
        system[:, :, 0] = (weighted @ sums.products).sum(axis=1)
        system[:, :, 0] -= np.einsum("bkpn,pn->bkn", cross[:, :, :p], sums.x)
        system[:, :, 1:] = cross[:, :, p:]
        self.curves = _eliminate(system, self.shared)
        if self.shared:
            self.participants = _eliminate(
                sums.by_unit(system[:, : self.shared, : 1 + self.shared]), 0
            )

    def scores(self, rng: np.random.Generator | None) -> np.ndarray:
        """(batch, factor, curve): a draw, or without `rng` the mean."""
        scores = np.empty(self.curves[:, :, 0].shape)
        if self.shared:
            shared = np.empty(self.participants[:, :, 0].shape)
            _substitute(self.participants, shared, 0, rng)
            scores[:, : self.shared] = shared[..., self.sums.units]
        _substitute(self.curves, scores, self.shared, rng)
        return scores

    def log_density(self) -> np.ndarray:
        """(batch, unit) log-likelihood of the observed values, with the scores integrated out."""
        sums, variance = self.sums, self.variance[..., None]
        mean = self.coefficients[:, :, : len(sums.x)].mT @ sums.x
        if sums.common is None:
            smoothed = np.einsum("...mkn,...kn->...mn", sums.grams, mean)
        else:
            smoothed = sums.common[0] @ mean * sums.common[1][:, :, None]
        squares = sums.squares + (mean * (smoothed - 2 * sums.products)).sum(axis=2)
        deviance = (squares / variance + sums.counts * np.log(2 * np.pi * variance)).sum(axis=1)
        deviance = sums.by_unit(deviance + _integral(self.curves, self.shared))
        return -0.5 * (deviance + (_integral(self.participants, 0) if self.shared else 0))


def _eliminate(system: np.ndarray, first: int) -> np.ndarray:
    """Add the unit prior to the scores from `first` on, and eliminate them from the last."""
    for k in range(system.shape[1] - 1, first - 1, -1):
        pivot = system[:, k, 1 + k]
        pivot += 1
        if k:
            row = system[:, k, : 1 + k]
            system[:, :k, : 1 + k] -= (row[:, 1:] / pivot[:, None])[:, :, None] * row[:, None]
    return system


def _substitute(
    system: np.ndarray, scores: np.ndarray, first: int, rng: np.random.Generator | None
) -> None:
    for k in range(first, system.shape[1]):
        pivot, linear = system[:, k, 1 + k], system[:, k, 0]
        if k:
            linear = linear - np.einsum("bkn,bkn->bn", system[:, k, 1 : 1 + k], scores[:, :k])
        if rng is not None:
            linear = linear + np.sqrt(pivot) * rng.standard_normal(pivot.shape)
        scores[:, k] = linear / pivot


def _integral(system: np.ndarray, first: int) -> np.ndarray:
    """What integrating out the eliminated scores adds to the deviance."""
    own = np.arange(first, system.shape[1])
    pivots = system[:, own, 1 + own]
    return (np.log(pivots) - system[:, own, 0] ** 2 / pivots).sum(axis=1)
