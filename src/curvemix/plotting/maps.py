"""Draw heat maps: covariance surfaces, effect surfaces, and curves of many channels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from curvemix.plotting.bands import Findings, mark
from curvemix.plotting.panels import add_colour_bar, add_legend, label_y, panels
from curvemix.plotting.style import AS_TEXT, Colors, Handle, Style, Where, colour_map

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# More labels would overlap.
_MOST_NAMED_ROWS = 16


@dataclass(frozen=True, eq=False)
class ChannelMap:
    """One curve in every channel. Maps with the same `label` share their colour scale."""

    title: str
    values: np.ndarray
    """(channel, time), with NaN where nothing is claimed."""
    label: str
    is_mean: bool
    findings: Sequence[Findings] = ()


@dataclass(frozen=True, eq=False)
class EffectMap:
    """A surface. `rows` has the columns of a coefficient table, and `across`."""

    title: str
    rows: pd.DataFrame
    label: str


def plot_effect_maps(
    maps: Sequence[EffectMap], names: tuple[str, str], level: float, ax: Where, colors: Colors
) -> Figure:
    """Time across and the other axis up, with a line around where the band excludes zero."""
    from matplotlib.lines import Line2D

    figure, axes = panels([each.title for each in maps], *names, (3.6, 3), ax=ax)
    for own, each in zip(axes, maps, strict=True):
        alike = pd.concat([other.rows for other in maps if other.label == each.label])
        scale = _scale(alike["estimate"][alike["estimable"]].to_numpy(), colors, centred=True)
        rows = each.rows.assign(
            shown=each.rows["estimate"].where(each.rows["estimable"]),
            clear=np.maximum(each.rows["band_lower"], -each.rows["band_upper"]),
        )
        shown, clear = (
            rows.pivot(index="across", columns="t", values=v) for v in ("shown", "clear")
        )
        t, across = shown.columns.to_numpy(), shown.index.to_numpy()
        mesh = own.pcolormesh(t, across, shown, rasterized=True, **scale)
        if (clear > 0).any(axis=None):
            # A frame of cells that are not clear closes a line at the surface's edge.
            inside = np.pad((clear > 0).to_numpy(float), 1)
            edges = (np.pad(axis, 1, "edge") for axis in (t, across))
            own.contour(*edges, inside, [0.5], colors="black", linewidths=0.9)
        own.set(xlim=(t[0], t[-1]), ylim=(across[0], across[-1]), facecolor="0.8")
        add_colour_bar(mesh, [own], each.label)
    outline = f"The {100 * level:g}% simultaneous band excludes zero"
    add_legend(figure, {outline: Line2D([], [], color="black", lw=0.9)}, ax)
    return figure


def plot_surfaces(
    t: np.ndarray,
    surfaces: Mapping[str, np.ndarray],
    time: str,
    ax: Where = None,
    colors: Colors = None,
) -> Figure:
    """One heat map of covariances per title, red for positive and blue for negative.

    NaN is where too few units inform it.
    """
    from matplotlib.patches import Patch

    figure, axes = panels(list(surfaces), time, size=(3.6, 2.8), ax=ax)
    for own, surface in zip(axes, surfaces.values(), strict=True):
        mesh = own.pcolormesh(t, t, surface, rasterized=True, **_scale(surface, colors))
        own.locator_params(nbins=4)
        own.set(xlim=(t[0], t[-1]), ylim=(t[0], t[-1]), box_aspect=1, facecolor="0.8")
        own.set_xlabel(time, **AS_TEXT)
        label_y(own, time)
        add_colour_bar(mesh, [own], "Covariance")
    if any(np.isnan(surface).any() for surface in surfaces.values()):
        add_legend(figure, {"Too few units": Patch(color="0.8")}, ax)
    return figure


def plot_channel_maps(
    t: np.ndarray,
    channels: Sequence[str],
    maps: Sequence[ChannelMap],
    time: str,
    ax: Where,
    colors: Colors,
) -> Figure:
    """Channels down and time across, with a line through each significant stretch."""
    figure, axes = panels([each.title for each in maps], time, "Channel", (3.6, 3.4), ax=ax)
    handles: dict[str, Handle] = {}
    rows = np.arange(len(channels))
    named = rows[:: -(-len(rows) // _MOST_NAMED_ROWS)]
    for own, each in zip(axes, maps, strict=True):
        alike = np.array([other.values for other in maps if other.label == each.label])
        scale = _scale(alike, colors, centred=not each.is_mean)
        mesh = own.pcolormesh(t, rows, each.values, rasterized=True, **scale)
        own.set(xlim=(t[0], t[-1]), ylim=(len(rows) - 0.5, -0.5), facecolor="0.8")
        own.set_yticks(named, [channels[k] for k in named], fontsize="small", **AS_TEXT)
        add_colour_bar(mesh, [own], each.label)
        for row, found in enumerate(each.findings):
            handles |= mark(own, found, row, "black", in_data=True)
    if handles:
        add_legend(figure, handles, ax)
    return figure


def _scale(values: np.ndarray, colors: Colors, centred: bool = False) -> Style:
    seen = values[np.isfinite(values)]
    low, high = (seen.min(), seen.max()) if len(seen) else (0.0, 0.0)
    limit = max(-low, high) or 1.0
    # A scale centred on zero would hide all the detail of values that stay far from it.
    if not centred and low * high > 0.1 * limit**2 and high - low > 1e-3 * limit:
        name = "Reds" if low > 0 else "Blues_r"
    else:
        name, low, high = "RdBu_r", -limit, limit
    return {"cmap": colour_map(colors, name), "vmin": low, "vmax": high}
