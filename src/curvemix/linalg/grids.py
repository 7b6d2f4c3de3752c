"""Evenly spread times, and evenly spread choices among them."""

from __future__ import annotations

import numpy as np

# Each hundredth of the range.
_EVEN_GRID_POINTS = 101


def even_grid(start: float, stop: float) -> np.ndarray:
    """The default times at which to report or draw, where the curves have no grid to offer."""
    return np.linspace(start, stop, _EVEN_GRID_POINTS)


def evenly_chosen(values: np.ndarray, most: int) -> np.ndarray:
    """Up to `most` of the values, at evenly spread positions from the first to the last."""
    return values[np.linspace(0, len(values) - 1, min(len(values), most)).round().astype(int)]


def trapezoid_weights(t: np.ndarray) -> np.ndarray:
    """Weights that integrate values at the sorted times `t`."""
    edges = np.concatenate([t[:1], (t[1:] + t[:-1]) / 2, t[-1:]])
    return np.diff(edges)


def nearest(t: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The place among the sorted `t` of the one that is nearest to each of the `times`."""
    return np.searchsorted((t[1:] + t[:-1]) / 2, times)
