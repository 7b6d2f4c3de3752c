"""Shapes of effect at every scale and place: windows, and windows less their surrounds."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

# A surround is this many times as wide as its window.
_SURROUND = 3


class Dictionary(NamedTuple):
    """Weights on bins of time, one column for each shape."""

    weights: np.ndarray
    """(bin, shape)"""
    first: np.ndarray
    last: np.ndarray
    """(shape,) the bins between which each is not zero."""
    kind: np.ndarray
    """(shape,) equal for shapes that differ only in place; even for windows, odd for contrasts."""
    prior: np.ndarray
    """(shape,) weight in the test."""


def whole_range(n_bins: int) -> Dictionary:
    zero = np.zeros(1, np.intp)
    return Dictionary(np.ones((n_bins, 1)), zero, zero + n_bins - 1, zero, np.ones(1))


def every_scale(precision: np.ndarray) -> Dictionary:
    """Raised cosines whose widths double from one bin to all, given each bin's information.

    Slow noise, such as a unit's level, cancels between a window and its surround.
    """
    shapes, surrounds = _cosines(len(precision))
    balance = (precision @ shapes.weights) / np.maximum(precision @ surrounds, 1e-300)
    return shapes._replace(weights=shapes.weights - surrounds * balance * (shapes.kind % 2))


@lru_cache(maxsize=4)
def _cosines(n_bins: int) -> tuple[Dictionary, np.ndarray]:
    """The windows, and each one's surround, which for a plain window is itself."""
    reaches = 2 ** np.arange(int(np.log2(n_bins)) + 2)
    kinds = np.flatnonzero(np.column_stack([reaches > 0, _SURROUND * reaches < n_bins]))
    counts = (n_bins - 1) // np.maximum(reaches[kinds // 2] // 2, 1) + 1
    centres = np.concatenate([np.linspace(0, n_bins - 1, count).round() for count in counts])
    kind = np.repeat(kinds, counts)
    distance = np.abs(np.arange(n_bins)[:, None] - centres) / reaches[kind // 2]
    windows, surrounds = (
        np.where(each < 1, np.cos(np.pi / 2 * each) ** 2, 0.0)
        for each in (distance, distance / np.where(kind % 2, _SURROUND, 1))
    )
    first, last = (surrounds > 0).argmax(axis=0), n_bins - 1 - (surrounds[::-1] > 0).argmax(axis=0)
    # Scales share equally. Real noise is mostly slow, so contrasts have twice the windows' weight.
    odd = kinds % 2
    prior = np.repeat((1 + odd) / np.bincount(odd)[odd] / counts, counts)
    return Dictionary(windows, first, last, kind, prior), surrounds
