"""Draw a factor model's mean path, modes of variation, covariances and chains."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from itertools import combinations_with_replacement
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from curvemix.components.plots import plot_components, shift_styles
from curvemix.linalg.grids import evenly_chosen
from curvemix.plotting.bands import Estimate, plot_estimates
from curvemix.plotting.maps import plot_surfaces
from curvemix.plotting.panels import add_legend, label_y, panels
from curvemix.plotting.style import PALETTE, Colors, Where, pick

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def plot_path(
    draws: np.ndarray,
    estimable: np.ndarray,
    names: Sequence[str],
    level: float,
    ax: Where,
    colors: Colors,
) -> Figure:
    """The mean of (draw, 2, time) paths, a few of them, and ellipses at some times."""
    line, start = pick(colors, ["Mean", "Start"])
    figure, (own,) = panels(["Mean path"], names[0], names[1], size=(3.6, 3.5), ax=ax)
    mean, angle = draws.mean(axis=0), np.linspace(0, 2 * np.pi, 60)
    circle = np.sqrt(-2 * np.log1p(-level)) * np.array([np.cos(angle), np.sin(angle)])
    shown = np.where(estimable, 1, np.nan)
    some = draws[:: max(1, len(draws) // 40)] * shown
    handles: dict[str, Artist] = {
        "Draws": own.plot(some[:, 0].T, some[:, 1].T, color="0.6", lw=0.4, alpha=0.5)[0]
    }
    for k in evenly_chosen(np.flatnonzero(estimable), 11):
        values, axes = np.linalg.eigh(np.cov(draws[:, :, k].T))
        edge = mean[:, k, None] + axes * np.sqrt(np.maximum(values, 0)) @ circle
        (handles[f"{100 * level:g}% at 11 times"],) = own.fill(
            *edge, color=line, alpha=0.25, lw=0, zorder=2
        )
    handles["Mean"] = own.plot(*mean * shown, color=line, lw=1.8)[0]
    handles |= _dotted(own, mean, estimable)
    handles["Start"] = own.plot(*mean[:, 0], "o", color=start)[0]
    add_legend(figure, handles, ax)
    return figure


def _dotted(ax: Axes, path: np.ndarray, estimable: np.ndarray) -> dict[str, Artist]:
    """The whole (2, time) path, beneath its estimable part, with its legend's entry."""
    if estimable.all():
        return {}
    return {"Too few units": ax.plot(*path, color="0.5", lw=1, ls=":", zorder=1)[0]}


def plot_curves(
    table: pd.DataFrame, time: str, level: float, means: Collection[str], ax: Where, colors: Colors
) -> Figure:
    """One panel per term and channel. The terms in `means` are not stretched to show zero."""
    table = table if "estimable" in table else table.assign(estimable=True)
    estimates = [
        Estimate(f"{channel}: {term}", rows, str(channel), is_mean=term in means)
        for (term, channel), rows in table.groupby(["term", "channel"], sort=False)
    ]
    return plot_estimates(estimates, time, level, ax, colors)


def plot_modes(
    t: np.ndarray,
    estimable: np.ndarray,
    mean: np.ndarray,
    shifts: Mapping[str, np.ndarray],
    names: Sequence[str],
    time: str,
    ax: Where,
    colors: Colors,
) -> Figure:
    """The (channel, time) mean, plus and minus each shift: in the plane for two channels."""
    if len(names) == 1:
        only = {title: shift[0] for title, shift in shifts.items()}
        return plot_components(t, estimable, mean[0], only, (time, names[0]), ax, colors)
    if len(names) == 2:
        paths = {title: (mean, shift, names[1]) for title, shift in shifts.items()}
    else:
        paths = {
            f"{name}: {title}": (np.array([t, mean[d]]), np.array([0 * t, shift[d]]), name)
            for title, shift in shifts.items()
            for d, name in enumerate(names)
        }
    styles, size = shift_styles(colors), (2.4, 2.2) if len(paths) > 2 else (3.6, 3.2)
    figure, axes = panels(list(paths), names[0] if len(names) == 2 else time, size=size, ax=ax)
    for own, (centre, shift, name) in zip(axes, paths.values(), strict=True):
        handles: dict[str, Artist] = {}
        for label, (sign, style) in styles.items():
            path = centre + sign * shift
            shown = np.where(estimable, path, np.nan)
            handles[label] = own.plot(*shown, marker="o", markevery=[0], ms=4, **style)[0]
            handles |= _dotted(own, path, estimable)
        label_y(own, name)
    add_legend(figure, handles, ax)
    return figure


def plot_covariance(
    t: np.ndarray, joint: np.ndarray, names: Sequence[str], time: str, ax: Where, colors: Colors
) -> Figure:
    """One surface per block of a channel-major matrix."""
    blocks, surfaces = joint.reshape(len(names), len(t), len(names), len(t)), {}
    for a, b in combinations_with_replacement(range(len(names)), 2):
        title = (
            f"Covariance of {names[a]}" if a == b else f"{names[a]} (across) with {names[b]} (up)"
        )
        surfaces[title] = blocks[a, :, b].T
    return plot_surfaces(t, surfaces, time, ax, colors)


def plot_traces(traces: Mapping[str, np.ndarray], ax: Where, colors: Colors) -> Figure:
    """One panel per title, and one line per row of its (chain, draw) values."""
    names = [f"Chain {k + 1}" for k in range(len(next(iter(traces.values()))))]
    colours = pick(colors, names, PALETTE)
    figure, axes = panels(list(traces), "Draw", "Value", size=(3.6, 1.8), ax=ax)
    for own, chains in zip(axes, traces.values(), strict=True):
        handles = {
            name: own.plot(chain, color=colour, lw=0.4, alpha=0.7)[0]
            for name, chain, colour in zip(names, chains, colours, strict=True)
        }
        own.margins(x=0)
    add_legend(figure, handles, ax)
    return figure
