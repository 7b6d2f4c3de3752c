"""Where in time the data lie."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Support:
    """The observed times, and the windows in which units are counted."""

    times: np.ndarray
    """The distinct observed times."""
    nodes: np.ndarray
    """Each window is a triangle that peaks at one of these times, and ends at its neighbours."""
    period: float | None = None

    @cached_property
    def holes(self) -> np.ndarray:
        """(hole, 2) ends of the gaps that are longer than the windows on both sides together."""
        widths = np.diff(self.nodes)
        if len(widths) < 2:
            return np.zeros((0, 2))
        beside = np.pad(widths, 1, "reflect")
        span = np.searchsorted(self.nodes, self.times[1:]) - 1
        wide = np.diff(self.times) > (beside[:-2] + beside[2:])[span] * (1 + 1e-6)
        return np.column_stack([self.times[:-1][wide], self.times[1:][wide]])

    def wrapped(self, t: np.ndarray) -> np.ndarray:
        """On a periodic basis, each time moved by whole periods to lie nearest the data."""
        if self.period is None:
            return t
        inside = (t >= self.times[0]) & (t <= self.times[-1])
        turns = np.round((t - self.times[[0, -1]].mean()) / self.period)
        return np.where(inside, t, t - self.period * turns)

    def reaches(self, t: np.ndarray) -> np.ndarray:
        """Mask of the times that are in no hole, and at most a window beyond the data."""
        first, last = 2 * self.nodes[[0, -1]] - self.nodes[[1, -2]]
        edges = self.holes.ravel()
        in_hole = (np.searchsorted(edges, t, "left") % 2) & (np.searchsorted(edges, t, "right") % 2)
        return (t >= first) & (t <= last) & (in_hole == 0)

    def nearest(self, t: np.ndarray) -> np.ndarray:
        """The window that weighs most at each time."""
        return np.searchsorted((self.nodes[1:] + self.nodes[:-1]) / 2, t)

    def path(self, size: int) -> np.ndarray:
        """Times that trace a curve of `size` basis functions: the observed, unless few or many."""
        times, most = self.times, max(128, 4 * size)
        if len(times) > most:
            places = np.linspace(0, len(self.nodes) - 1, most)
            return np.interp(places, np.arange(len(self.nodes)), self.nodes)
        between = -(-40 // len(times))
        places = np.arange((len(times) - 1) * between + 1) / between
        return np.interp(places, np.arange(len(times)), times)
