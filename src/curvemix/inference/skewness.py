"""The skewness of t statistics, by the Cornish-Fisher expansion (Johnson 1978).

A sample that lacks the long tail has both a low mean and a small variance. That hardly affects a
two-sided 5% interval, but it does the far quantiles on which bands and tests rest. As far as an
estimate rests on the units' levels, its skewness is theirs, which all of them show, times a factor
that the design fixes. The rest compares curves within units, and only its own influences show that.

Only the long tail is corrected. An outlier of a symmetric distribution also looks like skewness,
so nothing may be claimed on the strength of the other tail being short.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from curvemix.inference.jackknife import Information

# A part of the skewness whose factor is below this is rounding, and is not worked out.
NEGLIGIBLE = 1e-6
# Shares of a variance that add up to less than this are rounding.
_UNSEEN = 1e-4


def skewed_quantile(q: np.ndarray, skewness: np.ndarray | float) -> np.ndarray:
    """The t statistic's quantile, given Student's and the estimate's skewness."""
    against = np.maximum(-np.sign(q) * skewness, 0)
    return np.asarray(q + np.sign(q) * against * (2 * q**2 + 1) / 6)


def without_skewness(t: np.ndarray, skewness: np.ndarray) -> np.ndarray:
    """The inverse of `skewed_quantile`."""
    against = np.maximum(-np.sign(t) * skewness, 0)
    rest = np.maximum(np.abs(t) - against / 6, 0)
    return np.asarray(np.sign(t) * 2 * rest / (1 + np.sqrt(1 + 4 * against * rest / 3)))


class Levels:
    """How a change in the level of all of a unit's curves moves the estimates, in each window."""

    def __init__(self, information: Information, unity: np.ndarray) -> None:
        """`unity` are the coefficients that give 1 for every curve."""
        self._information = information
        self.means = information.total @ unity
        """(window, p) the contrast that is the mean of all curves, up to a factor."""
        pulls = information.times(np.broadcast_to(unity, self.means.shape))
        self.sizes = np.maximum(pulls @ unity, 0) + 1e-200
        """(window, unit) information about that mean."""
        self._pulls = pulls / np.sqrt(self.sizes)[..., None]

    def correlations(self, contrasts: np.ndarray) -> np.ndarray:
        """(window, unit, r) of each unit's level with (r, p) contrasts, once made uncorrelated."""
        directions = self._information.inverse @ contrasts.T
        root = np.linalg.cholesky(contrasts @ directions + 1e-200 * np.eye(len(contrasts)))
        return self._pulls @ (directions @ np.linalg.inv(root).mT)

    def shares(self, contrast: np.ndarray) -> np.ndarray:
        """(window, unit) of a contrast's variance. They are equal where no unit informs it."""
        direction = self._information.inverse @ contrast
        own = np.vecdot(self._information.times(direction), direction[:, None])
        return np.maximum(own / (direction @ contrast + 1e-200)[:, None], _UNSEEN / own.shape[1])


def units_skewness(
    influence: np.ndarray, sizes: np.ndarray, kind: np.ndarray, unbiased: bool = True
) -> np.ndarray:
    """(place,) from (unit, place) influences, whose variances should follow (..., unit) `sizes`.

    Sample skewness is too small, most of all just where a sample lacks the tail, and it is noisy.
    So it is corrected, smoothed widely among places of one `kind`, and shrunk by James and Stein's
    rule: Gaussian curves are then left nearly as they are.
    """
    scaled = influence / (np.abs(influence).max() + 1e-300)
    squares = np.square(scaled)
    own = np.einsum("gs,gs->s", squares, scaled) / (squares.sum(axis=0) + 1e-20) ** 1.5
    shares = _shares(sizes)
    cubes = np.vecdot(shares, np.sqrt(shares))
    n = cubes**2 / np.vecdot(shares**2, shares) + np.zeros(len(own))
    # Under normality, the skewness of n equal units has a variance of about 6 / (n + 6).
    raw, noise = own / cubes, 6 / (n + 6)
    if unbiased:
        # Bobée and Robitaille's (1975) correction, which is that for gamma distributions.
        slope = 1 + 6.51 / n + 20.2 / n**2
        raw, noise = raw * (slope + (1.48 / n + 6.77 / n**2) * raw**2), noise * slope**2
    kept = 1 - np.bincount(kind, noise) / (np.bincount(kind, raw**2) + 1e-200)
    parts, reach = np.split(raw, np.flatnonzero(np.diff(kind)) + 1), 1 / 4 if unbiased else 1 / 16
    smooth = np.concatenate([ndimage.gaussian_filter1d(part, len(part) * reach) for part in parts])
    return np.asarray(smooth * np.maximum(kept, 0)[kind])


def own_skewness(
    influence: np.ndarray, sizes: np.ndarray, kind: np.ndarray, unbiased: bool = True
) -> np.ndarray:
    """Of the estimate that has these influences."""
    shares = _shares(sizes)
    cubes = np.vecdot(shares, np.sqrt(shares))
    return np.asarray(cubes * units_skewness(influence, sizes, kind, unbiased))


def _shares(sizes: np.ndarray) -> np.ndarray:
    sizes = sizes + 1e-200
    return np.asarray(sizes / sizes.sum(axis=-1, keepdims=True))


class Asymmetry(NamedTuple):
    """What a test needs to know of the units' levels."""

    residuals: np.ndarray
    """(unit, bin) scores for the mean of all curves, after the full fit."""
    sizes: np.ndarray
    """(unit,) information about that mean."""
    correlations: np.ndarray
    """(unit, contrast)"""
    shares: np.ndarray
    """(unit,) of the contrasts' variance."""
    unbiased: bool = True

    def factors(self, scores: np.ndarray, weights: np.ndarray, kind: np.ndarray) -> np.ndarray:
        """(shape,) what takes each squared self-normalised sum to its value without skewness.

        The (unit, contrast, shape) null `scores` are taken along their sum. That sum is replaced
        by the one whose t statistic is its own, without skewness.
        """
        sums = scores.sum(axis=0)
        if len(sums) == 1:
            own, pulls, total = scores[:, 0], self.correlations, sums[0]
        else:
            total = np.linalg.norm(sums, axis=0)
            along = sums / (total + 1e-300)
            own, pulls = np.einsum("grs,rs->gs", scores, along), self.correlations @ along
        squared = np.square(pulls)
        design, within = np.einsum("gs,gs->s", squared, pulls), 1 - squared.sum(axis=0)
        # A unit's weight in the sum: that of its level, and its share of the rest.
        rest = np.maximum(self.shares - np.square(self.correlations).mean(axis=1), 0)
        hats, skewness = squared + rest[:, None], np.zeros(len(total))
        if np.abs(design).max() > NEGLIGIBLE:
            levels = self.residuals @ weights
            skewness += design * units_skewness(levels, self.sizes, kind, self.unbiased)
        if within.max() > NEGLIGIBLE:
            skewness += within * own_skewness(own - hats * total, hats.T, kind, self.unbiased)
        squares, cross, spread = (
            np.einsum("gs,gs->s", *pair) for pair in ((own, own), (hats, own), (hats, hats))
        )

        def squares_if(moved: np.ndarray | float) -> np.ndarray:
            change = moved - total
            return np.maximum(squares + change * (2 * cross + change * spread), 1e-12 * squares)

        error = np.sqrt(squares_if(0.0)) + 1e-150
        moved = without_skewness(total / error, skewness) * error
        return np.asarray(moved**2 * squares / (total**2 * squares_if(moved) + 1e-300))
