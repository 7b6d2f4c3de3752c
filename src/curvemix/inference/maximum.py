"""The distribution of the largest absolute t statistic along a curve."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import special

_N_PATHS = 512
_HEIGHTS = np.array([0.0, 1.0, 2.2, 3.2, 5.0, 15.0])
_TABLE = np.concatenate([np.linspace(0, 6, 61)[:-1], np.geomspace(6, 1e5, 50)])
# Roughness is averaged within 32 stretches, then blurred over about a fifth of the curve.
_MIDDLES = (np.arange(32) + 0.5) / 32
_BLUR = np.exp(-0.5 * ((_MIDDLES[:, None] - _MIDDLES) / 0.07) ** 2)
_BLUR /= _BLUR.sum(axis=1, keepdims=True)


@lru_cache(maxsize=8)
def _nodes(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Fixed integration nodes: normal vectors, and heights drawn from beyond each threshold."""
    rng = np.random.default_rng(0)
    fraction = (rng.permutation(_N_PATHS) + 0.5) / _N_PATHS
    heights = -special.ndtri_exp(special.log_ndtr(-_HEIGHTS[:, None]) + np.log(fraction))
    return rng.standard_normal((_N_PATHS, size), np.float32), heights.astype(np.float32)


@dataclass(frozen=True)
class Multiplicity:
    """How many independent looks a whole curve is worth, at each pointwise p-value."""

    log_pointwise: np.ndarray
    log_familywise: np.ndarray
    weights: np.ndarray
    """(time,) multiplier of the pointwise level. It spreads the error rate evenly over time, so
    that a rough stretch does not raise the threshold in a smooth one (Liebl and Reimherr 2023)."""

    def familywise(self, pointwise: float) -> float:
        """Chance that the least p-value over its weight is this small, with no effect at all."""
        if pointwise <= 0:
            return 0.0
        excess = self.log_familywise - self.log_pointwise
        return min(
            1.0, pointwise * np.exp(np.interp(np.log(pointwise), self.log_pointwise, excess))
        )

    def pointwise(self, familywise: float) -> float:
        """The pointwise level that gives this family-wise one."""
        excess = self.log_familywise - self.log_pointwise
        return familywise * np.exp(-np.interp(np.log(familywise), self.log_familywise, excess))


def multiplicity(loadings: np.ndarray, df: float) -> Multiplicity:
    """Describe the maximum of a t process whose numerator is `loadings` (time, K) times noise.

    With N times, each beyond a threshold with chance p, the chance that any is equals
    N p E[1 / S], where S counts the times beyond it on a path conditioned to cross at a random
    one (Owen, Maximov and Chertkov 2019). Excursions of t and Gaussian processes at one height
    have nearly the same length, so S comes from Gaussian paths and p from the t distribution.
    """
    n_times, size = loadings.shape
    length = np.sqrt(np.einsum("tk,tk->t", loadings, loadings))
    unit = (loadings / np.maximum(length, 1e-300)[:, None]).astype(np.float32)
    noise, heights = _nodes(size)
    anchors = unit[((np.arange(_N_PATHS) + 0.5) * (n_times / _N_PATHS)).astype(np.intp)]
    free = unit @ (noise - np.einsum("dk,dk->d", noise, anchors)[:, None] * anchors).T
    correlation = unit @ anchors.T
    shares = np.full((len(_HEIGHTS), _N_PATHS), 1 / n_times)
    paths, ones = np.empty_like(free), np.ones(n_times, np.float32)
    for i in range(1, len(_HEIGHTS)):
        np.multiply(correlation, heights[i], out=paths)
        paths += free
        np.greater(np.abs(paths, out=paths), np.float32(_HEIGHTS[i]), out=paths)
        shares[i] = 1 / np.maximum(ones @ paths, 1)
    stretches = shares.reshape(len(_HEIGHTS), len(_BLUR), -1).mean(axis=2)
    roughness = _BLUR @ stretches[3:5].sum(axis=0)
    # The power tempers an estimate of roughness that is noisy with few units.
    weights = np.clip(roughness.mean() / roughness, 1 / 6, 6) ** 0.75
    looks = n_times * stretches @ weights / len(weights)
    pointwise = 2 * special.stdtr(df, -_TABLE)
    slope = max(looks[-1] - looks[-2], 0) / (_HEIGHTS[-1] - _HEIGHTS[-2])
    looks = np.interp(_TABLE, _HEIGHTS, looks) + slope * np.maximum(_TABLE - _HEIGHTS[-1], 0)
    familywise = np.minimum.accumulate(pointwise * np.maximum(looks, 1))
    kept = pointwise > 1e-300
    return Multiplicity(
        np.log(pointwise[kept])[::-1],
        np.log(familywise[kept])[::-1],
        np.interp(np.linspace(0, 1, n_times), _MIDDLES, weights),
    )
