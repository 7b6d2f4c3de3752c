"""Each unit's score curve under a null hypothesis, and its random sign flips or rotations."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from curvemix.inference.infer import ROUNDING
from curvemix.inference.information import Information, ridge_inverse
from curvemix.inference.max_t import standard_normal

# With fewer units, the distinct sign flips are too few to give a p-value below 0.03.
FEWEST_FLIPPED = 7
# More units are merged into this many, which changes nothing but the cost of flipping them.
_MOST_FLIPPED = 1000


@dataclass(frozen=True)
class LocalFit:
    """Regressions local to bins of time, as a step from the coefficients `base`."""

    base: np.ndarray
    """(p, bin)"""
    scores: np.ndarray
    """(unit, p, bin) sums of columns times residuals."""
    total: np.ndarray
    """(bin, p, p) information, which turns scores into a step."""
    information: Information
    window: np.ndarray
    """(bin,) the window of `information` that describes each bin."""

    @cached_property
    def variance(self) -> np.ndarray:
        return ridge_inverse(self.total)

    @cached_property
    def influence(self) -> np.ndarray:
        """(unit, p, bin) each unit's part of the step."""
        return np.ascontiguousarray((self.variance @ np.ascontiguousarray(self.scores.T)).T)


def pools(sizes: np.ndarray) -> np.ndarray:
    """Merge very many units, by a measure of size so that their order and labels do not matter."""
    if len(sizes) <= _MOST_FLIPPED:
        return np.arange(len(sizes))
    return np.argsort(np.argsort(sizes)) % _MOST_FLIPPED


class NullScores(NamedTuple):
    """Scores whose sum is the evidence against a hypothesis, with weights that simulate it."""

    scores: np.ndarray
    """(unit, contrast, bin)"""
    weights: np.ndarray
    """(draw, unit). The first draw is the data's own."""
    scale: np.ndarray
    """(bin,) multiplier of the other draws."""
    precision: np.ndarray
    """(bin,) information about the hypothesis."""
    rotated: bool


def null_scores(
    local: LocalFit, contrasts: np.ndarray, null: np.ndarray, bins: np.ndarray, n_draws: int
) -> NullScores:
    """For the hypothesis that the (r, p) `contrasts` equal `null` in the given `bins`.

    The weights are the standardised sign flips of De Santis, Goeman, Hemerik, Davenport and Finos
    (2025): each draw is rescaled by the variance that fitting the other terms takes from it.
    """
    base, influence, variance = (
        local.base[:, bins],
        local.influence[..., bins],
        local.variance[bins],
    )
    information, window = local.information, local.window[bins]
    precision = np.linalg.inv(contrasts @ variance @ contrasts.T)
    step = influence.sum(axis=0)
    excess = (contrasts @ (base + step) - null).T[..., None]
    back = (variance @ contrasts.T @ precision @ excess)[..., 0] - step.T
    own = contrasts @ influence
    others = _nuisance_variance(information.total, contrasts)
    taken = np.zeros(len(others))
    for row, contrast in enumerate(contrasts):
        pulls = information.pulls(contrast)
        weight = 1 / (information.inverse @ contrast @ contrast)
        taken += weight * np.einsum("wgp,wgp->w", pulls @ others, pulls)
        own[:, row] += (
            pulls[0] @ back.T if len(pulls) == 1 else (pulls[window] @ back[..., None])[..., 0].T
        )
    own *= np.abs(own) > ROUNDING * np.abs(base).max() * np.abs(contrasts).max()
    scores = np.einsum("brs,gsb->grb", precision, own)
    scale = 1 / np.sqrt(np.maximum(1 - taken / len(contrasts), 1e-6))[window]

    pooled = information.pooled(np.bincount(window, minlength=len(others)).astype(float))
    scores, weights, rotated = _draw(pooled, contrasts, scores, n_draws)
    return NullScores(scores, weights, scale, np.einsum("brr->b", precision), rotated)


def _nuisance_variance(total: np.ndarray, contrasts: np.ndarray) -> np.ndarray:
    """(window, p, p) variance of the coefficients when the contrasts are known."""
    free = np.linalg.svd(contrasts)[2][len(contrasts) :]
    return free.T @ ridge_inverse(free @ total @ free.T) @ free


def _draw(
    information: Information, contrasts: np.ndarray, scores: np.ndarray, n_draws: int
) -> tuple[np.ndarray, np.ndarray, bool]:
    """The scores of the units that have any information, and weights for them."""
    inverse = information.inverse
    contrasts = np.linalg.solve(np.linalg.cholesky(contrasts @ inverse[0] @ contrasts.T), contrasts)
    pulls = np.stack([information.pulls(contrast)[0] for contrast in contrasts], axis=1)
    shares = np.einsum("grp,rp->g", pulls, contrasts @ inverse[0]) / len(contrasts)
    values, axes = np.linalg.eigh(_nuisance_variance(information.total, contrasts)[0])
    leaks = pulls @ (axes * np.sqrt(np.maximum(values, 0) / len(contrasts)))

    # In order of size, so that the draws do not depend on the units' order or labels.
    scores = whitened(scores)
    order = np.argsort(np.einsum("grb,grb->g", scores, scores))
    order = order[shares[order] > 1e-9 * shares.max()]
    scores, shares, leaks = scores[order], shares[order], leaks[order].reshape(len(order), -1)
    if rotated := len(order) < FEWEST_FLIPPED:
        draws = standard_normal(n_draws, len(order)) / np.sqrt(shares)
        draws[0] = 1
    else:
        draws = _signs(n_draws, len(order))
    whole = np.square(draws) @ shares if rotated else shares.sum()
    left = whole - np.square(draws @ leaks.astype(draws.dtype), dtype=float).sum(axis=1)
    usual = 1 - np.square(leaks).sum()
    weights = draws * np.sqrt(usual / np.maximum(left, 1e-5)).astype(draws.dtype)[:, None]
    weights[0] = 1
    if rotated:
        # A rotation keeps the sum of squares of the scores once they have equal variances.
        sizes = np.sqrt(shares * len(order))
        return scores / sizes[:, None, None], weights * sizes, True
    return scores, weights, False


def whitened(scores: np.ndarray) -> np.ndarray:
    """(row, r, bin) scores whose r contrasts have unit variance overall, whatever their coding."""
    values, axes = np.linalg.eigh(np.einsum("grb,gsb->rs", scores, scores))
    seen = values > 1e-12 * values[-1]
    return (axes * seen / np.sqrt(np.where(seen, values, 1))).T @ scores


@lru_cache(maxsize=4)
def _signs(n_draws: int, count: int) -> np.ndarray:
    """Every pattern up to a change of all signs, or a fixed random choice of them."""
    if count <= 1 + np.log2(n_draws):
        return 1.0 - 2 * (np.arange(2 ** (count - 1))[:, None] >> np.arange(count) & 1)
    signs = np.float32(1) - 2 * np.random.default_rng(0).integers(
        2, size=(n_draws, count), dtype=np.int8
    )
    signs[0] = 1
    return signs
