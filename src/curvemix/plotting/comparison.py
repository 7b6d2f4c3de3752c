"""Python's curves over R's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from textwrap import fill
from typing import TYPE_CHECKING

import numpy as np

from curvemix.errors import DataError
from curvemix.plotting.curves import AS_TEXT

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLUMNS = 3


@dataclass(frozen=True, eq=False)
class Panel:
    """One curve as Python and R estimate it, at the points `x`."""

    title: str
    x: np.ndarray
    python: np.ndarray
    r: np.ndarray
    x_label: str = "t"

    def __post_init__(self) -> None:
        for name in ("x", "python", "r"):
            object.__setattr__(self, name, np.array(getattr(self, name), dtype=float))
        if self.x.ndim != 1 or not self.x.shape == self.python.shape == self.r.shape:
            raise DataError(
                f"The panel {self.title!r} needs x, python and r as vectors of one length, not "
                f"shapes {self.x.shape}, {self.python.shape} and {self.r.shape}."
            )


def plot_comparison(panels: Sequence[Panel]) -> Figure:
    """Overlay each pair of curves, with their difference beneath on its own scale."""
    from curvemix.plotting.figure import new_figure

    rows = math.ceil(len(panels) / _COLUMNS)
    columns = math.ceil(len(panels) / rows)
    figure = new_figure(4.0 * columns, 3.6 * rows + 0.3)
    cells = figure.add_gridspec(2 * rows, columns, height_ratios=[2.4, 1] * rows)
    for index, panel in enumerate(panels):
        row, column = divmod(index, columns)
        curves = figure.add_subplot(cells[2 * row, column])
        gap = figure.add_subplot(cells[2 * row + 1, column], sharex=curves)
        # A line through one point draws nothing.
        marker = "o" if len(panel.x) == 1 else ""
        curves.plot(panel.x, panel.python, color="#56B4E9", lw=3, marker=marker, label="Python")
        curves.plot(panel.x, panel.r, "--", color="#8C2D04", lw=1.3, marker=marker, label="R")
        curves.set_title(fill(panel.title, 42), loc="left", fontsize="medium", **AS_TEXT)
        curves.tick_params(labelbottom=False)
        gap.axhline(0, color="0.75", lw=0.8)
        middle = float(np.nanmean(panel.r))
        if middle and np.ptp(panel.r) < 1e-3 * abs(middle):  # a flat curve would magnify rounding
            low, high = curves.get_ylim()
            curves.set_ylim(
                min(low, middle - abs(middle) / 20), max(high, middle + abs(middle) / 20)
            )
        gap.plot(panel.x, panel.python - panel.r, color="0.15", lw=1.2, marker=marker)
        gap.yaxis.set_major_formatter("{x:.2g}")
        gap.set_xlabel(panel.x_label, **AS_TEXT)
        if column == 0:
            gap.set_ylabel("Python \N{MINUS SIGN} R")
        for axes in (curves, gap):
            axes.spines[["top", "right"]].set_visible(False)
    figure.legend(handles=figure.axes[0].lines, loc="outside upper right", ncols=2, frameon=False)
    return figure
