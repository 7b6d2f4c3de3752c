"""A pyplot figure that a notebook shows once. Import it late: matplotlib is slow to load."""

from __future__ import annotations

import matplotlib.pyplot as plt
from matplotlib.figure import Figure


class ShownOnce(Figure):
    """The inline backend draws every open figure after a cell, even one that was its value."""

    def _repr_mimebundle_(self, **_: object) -> None:
        if "inline" in plt.get_backend():
            plt.close(self)


def new_figure(width: float, height: float) -> Figure:
    return plt.figure(figsize=(width, height), layout="constrained", FigureClass=ShownOnce)
