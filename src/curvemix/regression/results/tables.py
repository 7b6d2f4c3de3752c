"""Tables of a fit's curves and of their averages."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from curvemix.errors import check_share
from curvemix.inference.infer import Functional, Spread, infer
from curvemix.inference.joint import band_levels
from curvemix.regression.model import Fit

_POINTWISE = "estimate", "se", "lower", "upper"
_EVIDENCE = "df", "p_value", "estimable"


class Curve(NamedTuple):
    """A combination of one fit's coefficient curves."""

    labels: Mapping[str, object]
    """The columns that name it in a table, `term` first."""
    fit: Fit
    weights: np.ndarray
    """On the user's columns."""


Family = Sequence[Curve]
"""Curves whose bands hold at once."""


def curve_table(
    families: Sequence[Family], t: np.ndarray, level: float, derivative: int = 0, bands: bool = True
) -> pd.DataFrame:
    """Each curve at `t`, with pointwise intervals and its simultaneous band."""
    parts = []
    for family in families:
        at = [fit.curve(weights, t, derivative) for _, fit, weights in family]
        alongs = (
            [fit.curve(weights, fit.sampling.path, derivative) for _, fit, weights in family]
            if bands
            else None
        )
        parts += [{"t": t} | own for own in _columns(family, at, level, alongs)]
    return labelled_table(families, parts)


def average_table(
    families: Sequence[Family], window: tuple[float, float] | None, level: float
) -> pd.DataFrame:
    """Each curve's mean over the window; by default, from its first estimable time to its last.

    Families of several also get limits that hold at once.
    """
    parts, together = [], any(len(family) > 1 for family in families)
    for family in families:
        windows = [window or estimable_range(curve) for curve in family]
        means = [c.fit.mean(c.weights, ends) for c, ends in zip(family, windows, strict=True)]
        columns = _columns(family, means, level, means if together else None)
        for (start, stop), own in zip(windows, columns, strict=True):
            parts.append({"start": np.array([start]), "stop": np.array([stop])} | own)
    return labelled_table(families, parts)


def unclaimed(curve: Curve) -> list[tuple[float, float]]:
    """The stretches at which too few units inform a curve."""
    t = curve.fit.sampling.path
    edges = np.flatnonzero(np.diff(~_estimable(curve, t), prepend=False, append=False))
    return [(float(t[first]), float(t[after - 1])) for first, after in edges.reshape(-1, 2)]


def longest_estimable(curves: Sequence[Curve]) -> tuple[float, float] | None:
    """The longest stretch throughout which enough units inform all the curves, if there is one."""
    t = np.unique(np.concatenate([curve.fit.sampling.support.nodes for curve in curves]))
    informed = np.all([_estimable(curve, t) for curve in curves], axis=0)
    edges = np.flatnonzero(np.diff(informed, prepend=False, append=False)).reshape(-1, 2)
    stretches = [(float(t[a]), float(t[after - 1])) for a, after in edges if after > a + 1]
    return max(stretches, key=lambda ends: ends[1] - ends[0], default=None)


def estimable_range(curve: Curve) -> tuple[float, float]:
    """The first and last times at which enough units inform a curve."""
    nodes = curve.fit.sampling.support.nodes
    estimable = nodes[_estimable(curve, nodes)]
    ends = estimable if len(estimable) > 1 else nodes
    return float(ends[0]), float(ends[-1])


def _estimable(curve: Curve, t: np.ndarray) -> np.ndarray:
    return infer(curve.fit.sampling, curve.fit.curve(curve.weights, t), 0.95).estimable


def _columns(
    family: Family, at: Sequence[Functional], level: float, alongs: Sequence[Functional] | None
) -> list[dict[str, np.ndarray]]:
    check_share("level", level)
    spreads = [Spread(curve.fit.sampling, own) for curve, own in zip(family, at, strict=True)]
    levels = [] if alongs is None else band_levels(spreads, alongs, 1 - level)
    found = []
    for k, spread in enumerate(spreads):
        values = spread.infer(level)
        columns = {name: getattr(values, name) for name in _POINTWISE}
        if levels:
            columns["band_lower"], columns["band_upper"] = spread.band(values, levels[k])
        found.append(columns | {name: getattr(values, name) for name in _EVIDENCE})
    return found


def labelled_table(families: Sequence[Family], parts: list[dict[str, np.ndarray]]) -> pd.DataFrame:
    labels, count = [c.labels for family in families for c in family], len(parts[0]["estimate"])
    named = {name: pd.Index([own[name] for own in labels]).repeat(count) for name in labels[0]}
    numbers = {name: np.concatenate([p[name] for p in parts]) for name in parts[0]}
    return pd.DataFrame(named | numbers, copy=False)
