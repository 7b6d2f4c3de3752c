"""Draw components, their shares of the variance, and their scores."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from curvemix.errors import OptionError
from curvemix.plotting.curves import AS_TEXT, PALETTE
from curvemix.plotting.panels import add_legend, panels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_GROUPS = 20


def plot_components(
    t: np.ndarray, mean: np.ndarray, shifts: Mapping[str, np.ndarray], labels: tuple[str, str]
) -> Figure:
    """One panel per title: the mean, plus and minus that shift."""
    figure, axes = panels(
        list(shifts) or ["No component stands above the noise"], *labels, share_y=True
    )
    handles = {}
    for ax in axes:
        handles["Mean"] = ax.plot(t, mean, color="0.25", lw=1.4)[0]
        ax.margins(x=0)
    for ax, shift in zip(axes, shifts.values(), strict=False):
        handles["+2 SD"] = ax.plot(t, mean + shift, color=PALETTE[1], lw=1.6)[0]
        handles["\N{MINUS SIGN}2 SD"] = ax.plot(t, mean - shift, "--", color=PALETTE[0], lw=1.6)[0]
    add_legend(figure, handles)
    return figure


def plot_scree(shares: Mapping[str, np.ndarray]) -> Figure:
    """One panel per title: each component's share, and the running total."""
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    figure, axes = panels(list(shares), "Component", "Share of variance", share_y=True)
    for ax, share in zip(axes, shares.values(), strict=True):
        k = np.arange(1, len(share) + 1)
        handles: dict[str, Any] = {
            "Share": ax.bar(k, share, color=PALETTE[0])[0],
            "Cumulative": ax.plot(k, share.cumsum(), "o-", color=PALETTE[1], ms=3.5)[0],
        }
        ax.set(ylim=(0, 1.04), xlim=(0.3, len(k) + 0.7))
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    add_legend(figure, handles)
    return figure


def plot_scores(scores: Mapping[str, np.ndarray], colours: Mapping[str, pd.Series]) -> Figure:
    """One panel per title: the second score against the first, or a lone one against its row."""
    figure, axes = panels(list(scores), "", size=(3.8, 3.3))
    every = pd.concat(colours.values()).dropna() if colours else pd.Series()
    groups = every.unique()
    continuous = pd.api.types.is_numeric_dtype(every) and len(groups) > len(PALETTE)
    if not continuous and len(groups) > _MOST_GROUPS:
        import matplotlib.pyplot as plt

        plt.close(figure)
        raise OptionError(
            f"{len(groups)} groups are too many to colour; the limit is {_MOST_GROUPS}."
        )
    handles = {}
    for ax, (title, values) in zip(axes, scores.items(), strict=True):
        paired = values.shape[1] > 1
        x, y = values[:, :2].T if paired else (np.arange(len(values)), values[:, 0])
        ax.set(xlabel="PC1" if paired else "Row", ylabel="PC2" if paired else "PC1")
        ax.axhline(0, color="0.7", lw=0.7, zorder=0)
        style: dict[str, Any] = {"s": np.clip(2000 / len(x), 2, 22), "lw": 0, "alpha": 0.8}
        column = colours.get(title)
        plain = np.ones(len(x), dtype=bool) if column is None else column.isna().to_numpy()
        ax.scatter(x[plain], y[plain], color="0.55" if colours else PALETTE[0], **style)
        if column is None:
            continue
        if continuous:
            limits = {"vmin": every.min(), "vmax": every.max()}
            dots = ax.scatter(x[~plain], y[~plain], c=column[~plain], **limits, **style)
            continue
        markers = np.repeat(["o", "s", "^"], len(PALETTE))
        for group, colour, marker in zip(groups, cycle(PALETTE), markers):
            mine = column.isin([group]).to_numpy()
            handles[f"{every.name} = {group}"] = ax.scatter(
                x[mine], y[mine], color=colour, marker=marker, **style
            )
    if continuous:
        figure.colorbar(dots, ax=axes).set_label(str(every.name), **AS_TEXT)
    elif handles:
        add_legend(figure, handles)
    return figure


def plot_eigenfunctions(table: pd.DataFrame, time: str, level: float) -> Figure:
    """One panel per `term` of a table of curves with intervals and bands."""
    curves = {str(term): rows for term, rows in table.groupby("term", sort=False)}
    figure, axes = panels(list(curves), time, "Eigenfunction")
    fill: dict[str, Any] = {"color": PALETTE[0], "lw": 0}
    for ax, rows in zip(axes, curves.values(), strict=True):
        t = rows["t"]
        handles = {
            "Estimate": ax.plot(t, rows["estimate"], color=PALETTE[0], lw=1.6)[0],
            f"{100 * level:g}% pointwise": ax.fill_between(
                t, rows["lower"], rows["upper"], alpha=0.3, **fill
            ),
            f"{100 * level:g}% simultaneous": ax.fill_between(
                t, rows["band_lower"], rows["band_upper"], alpha=0.14, **fill
            ),
        }
        ax.axhline(0, color="0.4", lw=0.7, zorder=0)
        ax.margins(x=0)
    add_legend(figure, handles)
    return figure
