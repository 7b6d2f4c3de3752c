"""All that the likelihood needs of the curves."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np


@dataclass(frozen=True, eq=False)
class Sums:
    """Sums over each curve's observed points, for basis B.

    The first axis has length 1 if all chains see the same data, and otherwise one entry a chain.
    """

    grams: np.ndarray
    """(set, channel, M, M, curve) B'B"""
    products: np.ndarray
    """(set, channel, M, curve) B'y"""
    squares: np.ndarray
    """(set, channel, curve) y'y"""
    counts: np.ndarray
    """(set, channel, curve) observed points"""
    x: np.ndarray
    """(p, curve) design of the mean"""
    groups: np.ndarray | None = None
    """(curve,) each curve's participant, numbered from 0 without gaps"""

    @property
    def units(self) -> np.ndarray:
        """The independent unit of each curve."""
        return np.arange(self.x.shape[1]) if self.groups is None else self.groups

    @cached_property
    def order(self) -> np.ndarray:
        """The curves, unit by unit."""
        return np.argsort(self.units, kind="stable")

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each unit begins in `order`."""
        return np.flatnonzero(np.diff(self.units[self.order], prepend=-1))

    @cached_property
    def first(self) -> np.ndarray:
        """One curve of each unit."""
        return self.order[self.starts]

    @cached_property
    def common(self) -> tuple[np.ndarray, np.ndarray] | None:
        """If a channel's curves share their times: its (channel, M, M) B'B, and (set, channel,
        curve) weights that are 1, or 0 for an unobserved curve."""
        seen = self.counts > 0
        grams = self.grams[0, np.arange(seen.shape[1]), :, :, seen[0].argmax(axis=-1)]
        same = all(
            np.allclose(own, grams[..., None] * weights[:, None, None], 0, 1e-12 * grams.max())
            for own, weights in zip(self.grams, seen, strict=True)
        )
        return (grams, seen.astype(float)) if same else None

    def curve_grams(self, channel: int) -> np.ndarray:
        """(curve, M, M) B'B in the first set, or (1, M, M) if all are the same."""
        if self.common is not None and self.common[1][0, channel].all():
            return self.common[0][[channel]]
        return np.ascontiguousarray(self.grams[0, channel].T)

    def by_unit(self, values: np.ndarray) -> np.ndarray:
        """Add up the last axis, of curves, within units."""
        return np.add.reduceat(values.take(self.order, axis=-1), self.starts, axis=-1)

    def only(self, kept: np.ndarray) -> Sums:
        """One data set for each row of the (set, curve) mask, the other curves being unobserved."""
        return replace(
            self,
            grams=self.grams * kept[:, None, None, None],
            products=self.products * kept[:, None, None],
            squares=self.squares * kept[:, None],
            counts=self.counts * kept[:, None],
        )


def level_slices(n_columns: int, ranks: tuple[int, ...]) -> list[slice]:
    """Each level's place among the regressors: mean columns, participant factors, curve factors."""
    ends = n_columns + np.cumsum(ranks)
    return [slice(int(end - rank), int(end)) for end, rank in zip(ends, ranks, strict=True)]
