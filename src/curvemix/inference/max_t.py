"""Critical values: of one t statistic, and of the largest along a curve."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy import ndimage, special

# For more degrees of freedom than this, interpolating a table beats computing each quantile.
_TABLE_SIZE = 2048
# These give a 95% level to half a point.
_PATHS = 2048
# With more degrees of freedom, a t process has a Gaussian one's shape.
_MOST_COPIES = 100


def t_quantile(df: np.ndarray | float, two_sided: float | np.ndarray) -> np.ndarray:
    """The critical value of a t statistic for a two-sided p-value."""
    if np.size(df) > 1 and np.ptp(df) < 1e-12 * np.max(df) and not np.ndim(two_sided):
        return np.full(np.shape(df), t_quantile(np.max(df), two_sided))
    if np.size(df) <= _TABLE_SIZE or np.ndim(two_sided):
        return -special.stdtrit(df, two_sided / 2)
    # Its logarithm is nearly linear in 1 / df, and a table is far faster.
    nodes = np.linspace(1 / np.max(df), 1 / np.min(df), _TABLE_SIZE)
    return np.exp(np.interp(1 / df, nodes, np.log(t_quantile(1 / nodes, two_sided))))


@lru_cache(maxsize=4)
def standard_normal(n_draws: int, size: int) -> np.ndarray:
    """Fixed draws, so that a rerun gives the same answer."""
    return np.random.default_rng(0).standard_normal((n_draws, size), np.float32)


def pointwise_levels(loadings: np.ndarray, df: float, alpha: float) -> np.ndarray:
    """Two-sided p-values that a t process falls below at some time with chance `alpha`.

    Its numerator is the (time, K) `loadings` times standard normals, and its denominator the root
    mean square of `df` further copies. Each stretch of time gets an equal share of the error rate,
    so that a rough one does not widen the band in a smooth one (Liebl and Reimherr 2023).
    """
    return np.array([alpha]) if len(loadings) == 1 else joint_levels([loadings], df, alpha)[0]


def joint_levels(curves: Sequence[np.ndarray], df: float, alpha: float) -> list[np.ndarray]:
    """As `pointwise_levels`, for several processes whose loadings are on the same normals."""
    copies = round(df) if df < _MOST_COPIES else np.inf
    group = 1 if copies == np.inf else int(copies) + 1
    draws = standard_normal(max(_PATHS, int(20 / alpha)), curves[0].shape[1])
    draws = draws[: len(draws) // group * group]
    heights, largest = [], []
    for loadings in curves:
        unit = loadings / np.linalg.norm(loadings, axis=1, keepdims=True)
        steps = np.linalg.norm(np.diff(unit, axis=0), axis=1)
        speed = ndimage.gaussian_filter1d(np.append(steps, steps[-1:].sum()), len(unit) / 16)
        # By the Kac-Rice formula, a curve of length L is worth about 1 + L separate looks.
        heights.append(t_quantile(copies, alpha / (1 + len(unit) * speed) / len(curves)))
        paths = (unit / heights[-1][:, None]).astype(np.float32) @ draws.T
        squares = np.square(paths, out=paths).reshape(len(unit), group, -1)
        if group > 1:
            # Each path's denominator is made of the others in its group.
            squares /= squares.sum(axis=1, keepdims=True) * np.float32(1 + 1e-6) - squares
            squares *= (copies / heights[-1] ** 2).astype(np.float32)[:, None, None]
        largest.append(squares.max(axis=0))
    ranked = np.sort(np.max(largest, axis=0), axis=None)
    factor = np.sqrt(np.interp((1 - alpha) * (len(ranked) - 1), np.arange(len(ranked)), ranked))
    return [np.minimum(2 * special.stdtr(copies, -factor * own), alpha) for own in heights]
