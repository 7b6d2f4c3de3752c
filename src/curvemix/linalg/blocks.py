"""The form in which kernels read curves: a few rows at a time."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Block(NamedTuple):
    """Some curves as rectangular float64 arrays. Kernels never write to them."""

    rows: slice | np.ndarray
    """Positions of these curves among the curves that were asked for."""
    times: np.ndarray
    """(time,) on a common grid; otherwise (curve, time), padded with a time in the domain."""
    values: tuple[np.ndarray, ...]
    """One (curve, time) array per variable, NaN where unobserved or padded."""
