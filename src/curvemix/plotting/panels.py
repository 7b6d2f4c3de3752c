"""Grids of panels in the package's one style."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from textwrap import fill
from typing import TYPE_CHECKING, Any

from curvemix.errors import OptionError
from curvemix.plotting.curves import AS_TEXT

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_PANELS = 60


def panels(
    titles: Sequence[str],
    x_label: str,
    y_label: str = "",
    size: tuple[float, float] = (3.8, 2.9),
    share_y: bool = False,
) -> tuple[Figure, list[Axes]]:
    """A figure with one titled panel per title, labelled along its outer edges."""
    from curvemix.plotting.figure import new_figure

    count = len(titles)
    if count > MOST_PANELS:
        raise OptionError(f"{count} panels are too many to draw; choose up to {MOST_PANELS}.")
    columns = 2 if count == 4 else min(count, 3)
    rows = -(-count // columns)
    width = size[0] * columns * (1.4 if count == 1 else 1)
    figure = new_figure(width, size[1] * rows + 0.5)
    grid = figure.subplots(rows, columns, sharey=share_y, squeeze=False)
    axes = list(grid.ravel())
    for position, (ax, title) in enumerate(zip(axes, titles, strict=False)):
        ax.set_title(fill(title, int(11 * size[0])), loc="left", fontsize="medium", **AS_TEXT)
        ax.spines[["top", "right"]].set_visible(False)
        if position + columns >= count:
            ax.set_xlabel(x_label, **AS_TEXT)
        if position % columns == 0:
            ax.set_ylabel(y_label, **AS_TEXT)
    for ax in axes[count:]:
        ax.remove()
    return figure, axes[:count]


def add_legend(figure: Figure, handles: Mapping[str, Any]) -> None:
    """A legend beneath all the panels, whose labels stay text."""
    columns = min(len(handles), max(2, int(figure.get_figwidth() / 1.85)))
    # Labelled afterwards, since a legend drops labels that start with an underscore.
    legend = figure.legend(
        list(handles.values()),
        ["-"] * len(handles),
        loc="outside lower center",
        ncols=columns,
        frameon=False,
        fontsize="small",
    )
    for text, label in zip(legend.get_texts(), handles, strict=True):
        text.set(text=label, **AS_TEXT)
