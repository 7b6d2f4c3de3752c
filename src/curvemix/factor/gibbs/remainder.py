"""Smooth variation that the factors leave behind, as an independent random curve in a channel.

Taken for white noise, it would let a dense channel fix the scores far too exactly, and that error
would be carried into the mean, the loadings and every prediction. Its covariance is estimated once,
as a multiple of the noise variance. Integrating it out then changes only the sampler's sums.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from curvemix.factor.gibbs.sums import Sums

_STEPS = 30


@dataclass(frozen=True, eq=False)
class Remainder:
    """The (M, M) covariance of the curve's coefficients, and the white noise beside it."""

    covariance: np.ndarray
    noise_variance: float

    def condition(self, grams: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each curve, T with B'V^-1 = T B' / noise, and the covariance given its values."""
        shrink = np.linalg.inv(
            np.eye(grams.shape[1]) + grams @ self.covariance / self.noise_variance
        )
        return shrink, self.covariance @ shrink


def integrate_out(sums: Sums, remainders: Mapping[int, Remainder]) -> Sums:
    """B'V^-1 B, B'V^-1 y and y'V^-1 y, where V is the residuals' covariance over the noise's."""
    grams, products, squares = sums.grams.copy(), sums.products.copy(), sums.squares.copy()
    for d, own in remainders.items():
        gram, product = sums.curve_grams(d), sums.products[0, d].T[..., None]
        shrink, spread = own.condition(gram)
        grams[0, d], products[0, d] = (shrink @ gram).T, (shrink @ product)[..., 0].T
        squares[0, d] -= (product * (spread @ product)).sum(axis=(1, 2)) / own.noise_variance
    return replace(sums, grams=grams, products=products, squares=squares)


def find_remainder(
    grams: np.ndarray, products: np.ndarray, squares: float, count: float
) -> Remainder | None:
    """Fit residuals' (curve, M, M) B'B and (curve, M) B'r by EM. None if AIC is against it.

    One B'B may stand for all the curves.
    """
    (n, size), white = products.shape, squares / count
    copies = n / len(grams)
    remainder = Remainder(
        np.eye(size) * squares / copies / np.einsum("nmm->", grams) / 2, white / 2
    )
    for _ in range(_STEPS):
        shrink, spread = remainder.condition(grams)
        noise = remainder.noise_variance
        curves = (spread @ products[..., None])[..., 0] / noise
        explained = np.vdot(curves, products)
        fitted = np.vdot(curves, grams @ curves[..., None]) + copies * np.vdot(spread, grams)
        left = max(squares - 2 * explained + fitted, 1e-9 * squares)
        covariance = spread.mean(axis=0) + curves.T @ curves / n
        current, remainder = remainder, Remainder(covariance, float(left / count))
    deviance = count * np.log(noise) + (squares - explained) / noise
    gain = count * (np.log(white) + 1) - deviance + copies * np.linalg.slogdet(shrink)[1].sum()
    return current if gain > size * (size + 1) else None
