"""Draw components, their shares of the variance, and their scores."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from curvemix.errors import OptionError
from curvemix.plotting.bands import shade_unclaimed
from curvemix.plotting.panels import add_colour_bar, add_legend, panels
from curvemix.plotting.style import MOST_DOTS, PALETTE, Colors, Where, colour_map, pick

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# More colours cannot be told apart.
_MOST_GROUPS = 20


def shift_styles(colors: Colors) -> dict[str, tuple[int, dict[str, Any]]]:
    """The sign and the line of a mean, and of its shifts up and down."""
    names = "Mean", "+2 SD", "\N{MINUS SIGN}2 SD"
    colours = pick(colors, names, ["0.25", PALETTE[1], PALETTE[0]])
    return {
        name: (sign, {"color": colour, "ls": "--" if sign < 0 else "-", "lw": 1.5})
        for name, sign, colour in zip(names, (0, 1, -1), colours, strict=True)
    }


def plot_components(
    t: np.ndarray,
    estimable: np.ndarray,
    mean: np.ndarray,
    shifts: Mapping[str, np.ndarray],
    labels: tuple[str, str],
    ax: Where,
    colors: Colors,
) -> Figure:
    """One panel per title: the mean, plus and minus that shift."""
    styles, titles = shift_styles(colors), list(shifts) or ["No component stands above the noise"]
    figure, axes = panels(
        titles, *labels, size=(2.4, 2) if len(titles) > 2 else (3.6, 2.7), share_y=True, ax=ax
    )
    for own, shift in zip(axes, list(shifts.values()) or [0 * mean], strict=True):
        handles = {
            name: own.plot(t, mean + sign * shift, **style)[0]
            for name, (sign, style) in styles.items()
            if shifts or not sign
        }
        shaded = shade_unclaimed(own, t, estimable)
        own.margins(x=0)
    add_legend(figure, handles | shaded, ax)
    return figure


def claimed(surface: np.ndarray, estimable: np.ndarray) -> np.ndarray:
    """A covariance, with NaN unless both times are estimable."""
    return np.where(np.outer(estimable, estimable), surface, np.nan)


def plot_scree(shares: Mapping[str, np.ndarray], ax: Where, colors: Colors) -> Figure:
    """One panel per title: each component's share, and the running total."""
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    bars, line = pick(colors, ["Share", "Cumulative"])
    whole = "the smooth variance" if len(shares) == 1 else "the level's variance"
    figure, axes = panels(list(shares), "Component", f"Share of {whole}", share_y=True, ax=ax)
    for own, share in zip(axes, shares.values(), strict=True):
        k = np.arange(1, len(share) + 1)
        handles: dict[str, Any] = {
            "Share": own.bar(k, share, color=bars)[0],
            "Cumulative": own.plot(k, share.cumsum(), "o-", color=line, ms=3.5)[0],
        }
        own.set(ylim=(0, 1.04), xlim=(0.3, len(k) + 0.7))
        own.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        own.yaxis.set_major_formatter(PercentFormatter(1))
    add_legend(figure, handles, ax)
    return figure


def plot_scores(
    scores: Mapping[str, np.ndarray], by: Mapping[str, pd.Series], ax: Where, colors: Colors
) -> Figure:
    """One panel per title: the second score against the first, or a lone one against its row."""
    every = pd.concat(by.values()).dropna() if by else pd.Series()
    groups = every.unique()
    continuous = pd.api.types.is_numeric_dtype(every) and len(groups) > len(PALETTE)
    if not continuous and len(groups) > _MOST_GROUPS:
        raise OptionError(
            f"{len(groups)} groups are too many to colour; the limit is {_MOST_GROUPS}."
        )
    names = [f"{every.name} = {group}" for group in groups] if by else [""]
    colours = [] if continuous else pick(colors, names, PALETTE * 3)
    figure, axes = panels(list(scores), "", size=(3.6, 3.2), ax=ax)
    handles = {}
    for own, (title, values) in zip(axes, scores.items(), strict=True):
        paired = values.shape[1] > 1
        x, y = values[:, :2].T if paired else (np.arange(len(values)), values[:, 0])
        own.set(xlabel="PC1" if paired else "Row", ylabel="PC2" if paired else "PC1")
        own.axhline(0, color="0.7", lw=0.7, zorder=0)
        style: dict[str, Any] = {"s": np.clip(2000 / len(x), 2, 22), "lw": 0, "alpha": 0.8}
        style["rasterized"] = len(x) > MOST_DOTS
        column = by.get(title)
        plain = np.ones(len(x), dtype=bool) if column is None else column.isna().to_numpy()
        own.scatter(x[plain], y[plain], color="0.55" if by else colours[0], **style)
        if column is None:
            continue
        if continuous:
            style |= {"vmin": every.min(), "vmax": every.max()}
            style["cmap"] = colour_map(colors, "viridis")
            dots = own.scatter(x[~plain], y[~plain], c=column[~plain], **style)
            continue
        markers = np.repeat(["o", "s", "^"], len(PALETTE))
        for group, name, colour, marker in zip(groups, names, colours, markers, strict=False):
            mine = column.isin([group]).to_numpy()
            handles[name] = own.scatter(x[mine], y[mine], color=colour, marker=marker, **style)
    if continuous:
        add_colour_bar(dots, axes, str(every.name))
    elif handles:
        add_legend(figure, handles, ax)
    return figure
