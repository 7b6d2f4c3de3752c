"""Draw coefficient curves, fitted curves, lines over time and covariance surfaces."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import cycle
from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from curvemix.plotting.curves import AS_TEXT, PALETTE
from curvemix.plotting.panels import add_legend, panels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Stretches = Sequence[tuple[float, float]]

_MOST_LINES = 500
# A band that explodes leaves a panel of ratios here.
_WIDEST_RATIO = 1e6


def plot_coefficients(
    table: pd.DataFrame,
    significant: Mapping[str, tuple[Stretches, Stretches]],
    time: str,
    response: str,
    level: float,
    scales: Sequence[tuple[str, float, bool]] | None = None,
) -> Figure:
    """One panel per term of a coefficient table, with a bar for each significant stretch.

    `significant` has those with an effect throughout, and those with one somewhere.
    `scales` gives each panel of positive values its label, its value of no effect, and whether it
    is a ratio, which gets a log axis.
    """
    curves = {str(term): rows for term, rows in table.groupby("term", sort=False)}
    figure, axes = panels(list(curves), time, response)
    colour = PALETTE[0]
    occasional: dict[str, Any] = {}
    for position, (ax, (term, rows)) in enumerate(zip(axes, curves.items(), strict=True)):
        null, ratio = 0.0, False
        if scales is not None:
            label, null, ratio = scales[position]
            ax.set_ylabel(label, **AS_TEXT)
        t, estimate, claimed = (rows[name].to_numpy() for name in ("t", "estimate", "estimable"))
        rows = rows.drop(columns="term").where(rows["estimable"], axis=0)
        low, high = rows["band_lower"], rows["band_upper"]
        handles = {
            "Estimate": ax.plot(t, rows["estimate"], color=colour, lw=1.6)[0],
            f"{100 * level:g}% pointwise": ax.fill_between(
                t, rows["lower"], rows["upper"], color=colour, alpha=0.3, lw=0
            ),
            f"{100 * level:g}% simultaneous": ax.fill_between(
                t, low, high, color=colour, alpha=0.14, lw=0
            ),
        }
        if not claimed.all():
            # Each stretch reaches to the estimable times beside it.
            lost = np.convolve(~claimed, np.ones(3), "same") > 0
            ax.plot(t, np.where(lost, estimate, np.nan), color="0.5", lw=1, ls=":", scaley=False)
            occasional["Too few units"] = ax.fill_between(
                t, 0, 1, lost, color="0.9", lw=0, zorder=0, transform=ax.get_xaxis_transform()
            )
        # An intercept far from zero would be flattened by a zero line, and is never in doubt.
        if term.split(" at ")[0] != "Intercept" or low.min() < null < high.max():
            ax.axhline(null, color="0.4", lw=0.7, zorder=0)
        bars, partly = (np.ravel([(*ends, np.nan) for ends in own]) for own in significant[term])
        handles["Significant"] = ax.plot(
            bars,
            np.full(len(bars), 0.015),
            color=PALETTE[1],
            lw=3.5,
            # A stretch of a single time has no length, and shows by its marker.
            marker="s",
            ms=2.5,
            mew=0,
            transform=ax.get_xaxis_transform(),
        )[0]
        if len(partly):
            style: dict[str, Any] = {
                "color": PALETTE[1],
                "lw": 1,
                "marker": "|",
                "transform": ax.get_xaxis_transform(),
            }
            occasional["An effect somewhere"] = ax.plot(
                partly, np.full(len(partly), 0.015), **style
            )[0]
        ax.margins(x=0, y=0.08)
        # Where data run out the band explodes: let it leave the panel, not flatten the curve.
        if not claimed.any():
            ax.plot(t, estimate, alpha=0)
        elif ratio:
            _ratio_axis(ax, rows[claimed])
        elif (high - low).max() > 6 * (reach := (high - low).quantile(0.75)):
            ax.set_ylim((rows["estimate"] - reach).min(), (rows["estimate"] + reach).max())
        if scales is not None and not ratio:
            ax.set_ylim(bottom=max(ax.get_ylim()[0], 0))
    add_legend(figure, handles | occasional)
    return figure


def _ratio_axis(ax: Axes, rows: pd.DataFrame) -> None:
    """A log axis in plain numbers, on which halving and doubling look the same size."""
    from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

    limits = rows[["band_lower", "band_upper"]].to_numpy().clip(1 / _WIDEST_RATIO, _WIDEST_RATIO)
    estimate = rows["estimate"].to_numpy().clip(1e-100, 1e100)
    low, high = np.log10(
        [min(limits.min(), estimate.min(), 1), max(limits.max(), estimate.max(), 1)]
    )
    margin = 0.08 * (high - low) or 0.1
    ax.set_ylim(10 ** (low - margin), 10 ** (high + margin))
    ax.set_yscale("log")
    steps = (1, 2, 5) if high - low < 2.5 else (1,)
    ax.yaxis.set_major_locator(MaxNLocator(6) if high - low < 0.8 else LogLocator(subs=steps))
    ax.yaxis.set_minor_locator(NullLocator())
    ax.yaxis.set_major_formatter("{x:g}")


def plot_fitted(
    curve: np.ndarray,
    t: np.ndarray,
    values: np.ndarray,
    grid: np.ndarray,
    fitted: np.ndarray,
    titles: Sequence[str],
    labels: tuple[str, str],
    band: tuple[np.ndarray, np.ndarray] | None = None,
) -> Figure:
    """One panel per curve: its flat points, and a row of `fitted` on `grid`."""
    figure, axes = panels(titles, *labels, size=(2.9, 2.1), share_y=True)
    for position, ax in enumerate(axes):
        mine = curve == position
        dot = 4.5 if mine.sum() < 30 else 2.5 if mine.sum() < 300 else 1.2
        handles: dict[str, Any] = {
            "Observed": ax.plot(t[mine], values[mine], "o", color="0.35", ms=dot, mew=0)[0],
            "Fitted": ax.plot(
                grid if grid.ndim == 1 else grid[position],
                fitted[position],
                color=PALETTE[0],
                lw=1.6,
            )[0],
        }
        if band is not None:
            handles["Band"] = ax.fill_between(
                grid, band[0][position], band[1][position], color=PALETTE[0], alpha=0.2, lw=0
            )
    add_legend(figure, handles)
    return figure


def plot_lines(t: np.ndarray, lines: Mapping[str, Mapping[str, np.ndarray]], time: str) -> Figure:
    """One panel per title, with a named line per entry and a scale that includes zero."""
    figure, axes = panels(list(lines), time)
    colours: dict[str, str] = {}
    handles, palette = {}, cycle(PALETTE)
    for ax, named in zip(axes, lines.values(), strict=True):
        for name, values in named.items():
            colours[name] = colours.get(name) or next(palette)
            handles[name] = ax.plot(t, values, color=colours[name], lw=1.6)[0]
        ax.axhline(0, color="0.4", lw=0.7, zorder=0)
        ax.margins(x=0)
    if any(handles):
        add_legend(figure, handles)
    return figure


def plot_bundles(
    t: np.ndarray, bundles: Mapping[str, np.ndarray], time: str, response: str
) -> Figure:
    """One panel per title, with a line for each row of its (curve, time) array."""
    from matplotlib.collections import LineCollection

    titles = [
        title + (f" ({_MOST_LINES} of {len(curves):,})" if len(curves) > _MOST_LINES else "")
        for title, curves in bundles.items()
    ]
    figure, axes = panels(titles, time, response)
    for ax, every in zip(axes, bundles.values(), strict=True):
        curves = every[np.linspace(0, len(every) - 1, min(len(every), _MOST_LINES)).astype(int)]
        few = len(curves) <= 10
        lines = np.stack(np.broadcast_arrays(t, curves), axis=-1)
        colours = [f"C{i}" for i in range(len(curves))] if few else PALETTE[0]
        alpha = float(np.clip(4 / np.sqrt(len(curves)), 0.15, 0.9))
        ax.add_collection(LineCollection(list(lines), colors=colours, linewidths=1.1, alpha=alpha))
        ax.axhline(0, color="0.4", lw=0.7, zorder=0)
        ax.margins(x=0)
        ax.autoscale_view()
    return figure


def plot_surfaces(t: np.ndarray, surfaces: Mapping[str, np.ndarray], time: str) -> Figure:
    """One heat map per title, red for positive and blue for negative."""
    figure, axes = panels(list(surfaces), time, size=(4.2, 3.5))
    for ax, (title, surface) in zip(axes, surfaces.items(), strict=True):
        low, high = np.nanmin(surface), np.nanmax(surface)
        limit = max(-low, high) or 1.0
        # A scale centred on zero would hide all the detail of a surface that stays far from it.
        if low * high > 0.1 * limit**2 and high - low > 1e-3 * limit:
            colours = "Reds" if low > 0 else "Blues_r"
        else:
            colours, low, high = "RdBu_r", -limit, limit
        mesh = ax.pcolormesh(t, t, surface, cmap=colours, vmin=low, vmax=high, rasterized=True)
        ax.set_title(fill(title, 30), loc="left", fontsize="medium", **AS_TEXT)
        ax.locator_params(nbins=5)
        ax.set(xlim=(t[0], t[-1]), ylim=(t[0], t[-1]), box_aspect=1)
        ax.set_ylabel(time, **AS_TEXT)
        figure.colorbar(mesh, ax=ax, shrink=0.85)
    return figure


def plot_search(x: np.ndarray, error: np.ndarray, x_label: str, title: str) -> Figure:
    """An error against a tuning value on a log scale, with its minimum marked."""
    figure, (ax,) = panels([title], x_label)
    ax.plot(x, error, "o-", color=PALETTE[0], ms=3.5)
    ax.axvline(x[error.argmin()], color=PALETTE[1], lw=1, ls="--")
    ax.set(xscale="log", yscale="log" if error.max() > 10 * error.min() > 0 else "linear")
    return figure
