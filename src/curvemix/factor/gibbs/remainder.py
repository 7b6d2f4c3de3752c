"""Smooth variation that the factors leave behind, as an independent random curve in a channel.

Taken for white noise, it would let a dense channel fix the scores far too exactly, and that error
would be carried into every prediction of another channel or of a gap.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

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


def find_remainder(
    grams: np.ndarray, products: np.ndarray, squares: float, count: float
) -> Remainder | None:
    """Fit residuals' (curve, M, M) B'B and (curve, M) B'r by EM. None if AIC is against it."""
    (n, size), white = products.shape, squares / count
    remainder = Remainder(np.eye(size) * squares / np.einsum("nmm->", grams) / 2, white / 2)
    for _ in range(_STEPS):
        shrink, spread = remainder.condition(grams)
        noise = remainder.noise_variance
        curves = (spread @ products[..., None])[..., 0] / noise
        explained = np.vdot(curves, products)
        second = spread + curves[:, :, None] * curves[:, None]
        left = max(squares - 2 * explained + np.vdot(second, grams), 1e-9 * squares)
        current, remainder = remainder, Remainder(second.sum(axis=0) / n, float(left / count))
    deviance = count * np.log(noise) + (squares - explained) / noise
    gain = count * (np.log(white) + 1) - deviance + np.linalg.slogdet(shrink)[1].sum()
    return current if gain > size * (size + 1) else None
