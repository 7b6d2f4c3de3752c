"""Draw observed curves."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which colour-blind readers can tell apart.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MISSING_COLOUR = "0.6"
MOST_LEGEND_ENTRIES = 16
# Curves with no more points than this, on average, show each one.
FEW_POINTS = 15
_INK = 400
AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def plot_curves(
    curve: np.ndarray,
    times: np.ndarray,
    values: np.ndarray,
    *,
    colour: np.ndarray | None = None,
    levels: Sequence[str] | None = None,
    labels: tuple[str, str, str] = ("t", "", ""),
    title: str = "",
    ax: Axes | None = None,
) -> Figure:
    """Draw flat points, sorted by `curve` and then by time, as one line per curve.

    `colour` has one entry per curve: a position in `levels` (-1 if missing), or without `levels`
    a number. `labels` name the time, the values and the colour.
    """
    from matplotlib.collections import LineCollection

    from curvemix.plotting.figure import new_figure

    if ax is None:
        ax = new_figure(7, 4).subplots()
    n_curves = int(curve[-1]) + 1 if colour is None else len(colour)
    observed = ~np.isnan(values)
    sparse = np.count_nonzero(observed) <= FEW_POINTS * n_curves
    if sparse:  # lines then join marked points; otherwise they break at gaps
        curve, times, values = curve[observed], times[observed], values[observed]
    rgba = _colours(ax, n_curves, colour, levels, labels[2])
    # Noisy curves cross the panel's height many times, and would paint it solid.
    height = np.nanmax(values, initial=-np.inf) - np.nanmin(values, initial=np.inf)
    crossings = np.nansum(np.abs(np.diff(values))) / height if height > 0 else 0.0
    faint = max(_INK / max(crossings, 1.0), 0.01)
    rgba[:, 3] = min(np.clip(4 / np.sqrt(n_curves), 0.15, 0.9), faint)

    lengths = np.bincount(curve, minlength=n_curves)
    place = np.arange(len(curve)) - (np.cumsum(lengths) - lengths)[curve]
    lines = np.full((n_curves, lengths.max() + 2, 2), np.nan)  # a blank at each end
    lines[curve, place + 1] = np.column_stack([times, values])
    # Shuffled, so that the group listed last does not bury the others.
    order = np.random.default_rng(0).permutation(n_curves)
    ax.add_collection(LineCollection(list(lines[order, 1:-1]), colors=rgba[order], linewidths=0.9))
    alone = np.isnan(lines[curve, place, 1]) & np.isnan(lines[curve, place + 2, 1])
    marked = (alone | sparse) & ~np.isnan(values)
    if marked.any():
        size = 9 if sparse else 2
        ax.scatter(times[marked], values[marked], s=size, c=rgba[curve[marked]], linewidths=0)

    ax.autoscale_view()
    ax.set_xlabel(labels[0], **AS_TEXT)
    ax.set_ylabel(labels[1], **AS_TEXT)
    if title:
        ax.set_title(title, loc="left", fontsize="medium", **AS_TEXT)
    ax.spines[["top", "right"]].set_visible(False)
    figure: Any = ax.figure
    return figure.figure  # the whole figure, when the axes are in a subfigure


def _colours(
    ax: Axes, n_curves: int, colour: np.ndarray | None, levels: Sequence[str] | None, name: str
) -> np.ndarray:
    """(curve, 4) colours. Adds the legend or colour bar that explains them."""
    from matplotlib import colormaps
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import to_rgba_array
    from matplotlib.lines import Line2D

    if colour is None:
        return np.repeat(to_rgba_array(PALETTE[0]), n_curves, axis=0)
    if levels is None:
        scale = ScalarMappable(cmap=colormaps["viridis"].with_extremes(bad=MISSING_COLOUR))
        rgba = np.array(scale.to_rgba(np.ma.masked_invalid(colour)))
        ax.figure.colorbar(scale, ax=ax).set_label(name, **AS_TEXT)
        return rgba

    if len(levels) <= len(PALETTE):
        table = to_rgba_array(PALETTE)[: len(levels)]
    else:
        table = colormaps["turbo"](np.linspace(0.05, 0.95, len(levels)))
    table = np.vstack([table, to_rgba_array(MISSING_COLOUR)])  # last, where -1 points
    names = [*levels, "(missing)"] if (colour < 0).any() else list(levels)
    if len(names) <= MOST_LEGEND_ENTRIES:
        handles = [Line2D([], [], color=row, lw=2) for row in table[: len(names)]]
        # Labelled afterwards, since a legend may drop labels that start with an underscore.
        legend = ax.legend(
            handles, ["-"] * len(names), loc="upper left", bbox_to_anchor=(1, 1), frameon=False
        )
        legend.set_title(name)
        legend.get_title().set(**AS_TEXT)
        for text, label in zip(legend.get_texts(), names, strict=True):
            text.set(text=label, **AS_TEXT)
    return table[colour]
