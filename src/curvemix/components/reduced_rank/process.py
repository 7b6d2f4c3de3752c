"""A parametric process in each curve, which carries the covariance where few curves reach.

Relative to the noise, its covariance at times s and t from the start is

    a + b min(s, t) + c exp(-(|s - t| / range)^power):

a level, a random walk and a stationary part. Its five parameters are learnt wherever there are
data and hold everywhere, whereas a component's value in a thin stretch rests on the few there.
Curves may be more variable at some times than at others, so the process can be multiplied by a
*spread*.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from curvemix.components.reduced_rank.modes import Modes
from curvemix.components.reduced_rank.spread import smooth_log_sd, variances_by_span
from curvemix.linalg.bases import Bins, KnotSplines
from curvemix.linalg.blocks import Block

# Whitening loses too many digits if the noise is a smaller share of the variance than this.
LEAST_NOISE_SHARE = 1e-5
# The logs of a, b, c and the range, with all the time as 1; and the power, which is valid up to 2.
_BOUNDS = (-20.0, 14.0), (-20.0, 14.0), (-20.0, 14.0), (-7.0, 3.0), (0.1, 2.0)
# Each variance starts a little above the noise's, with the correlation of a Markov process.
_START = 1.0, 1.0, 1.0, -1.5, 1.0
# A cubic has four coefficients a span.
_NODES_PER_SPAN = 4


@dataclass(frozen=True, eq=False)
class Process:
    """The process, as its least-squares image in the modes."""

    times: np.ndarray
    """Of the nodes."""
    projector: np.ndarray
    """(function, node) from values to coefficients."""
    parameters: np.ndarray
    """Those of `_BOUNDS`."""
    nearest: np.ndarray
    """(node,) the nearest node that enough units reach."""
    spread: np.ndarray
    """(node,) the multiplier, which is about 1 where enough units reach."""
    throughout: bool = True
    bounds: tuple[tuple[float, float], ...] = _BOUNDS

    @classmethod
    def beside(cls, modes: Modes) -> Process:
        """At its starting values, in `modes` that span their splines."""
        splines = modes.basis.parent
        assert isinstance(splines, KnotSplines) and modes.reach is not None
        breaks = splines.breaks
        places = np.arange(_NODES_PER_SPAN * (len(breaks) - 1) + 1)
        nodes = np.interp(places / _NODES_PER_SPAN, np.arange(len(breaks)), breaks)
        projector = np.linalg.solve(modes.basis.matrix, np.linalg.pinv(splines.evaluate(nodes)))
        nearest = np.clip(places, *_NODES_PER_SPAN * np.searchsorted(breaks, modes.reach))
        return cls(nodes, projector, np.array(_START), nearest, np.ones(len(nodes)))

    @property
    def nodes(self) -> np.ndarray:
        """The times, scaled to run from 0 to 1."""
        return np.asarray((self.times - self.times[0]) / np.ptp(self.times))

    def without_walk(self) -> Process:
        """With b held at its least."""
        bounds = (_BOUNDS[0], (_BOUNDS[1][0],) * 2, *_BOUNDS[2:])
        return replace(
            self, parameters=np.clip(self.parameters, *np.transpose(bounds)), bounds=bounds
        )

    @property
    def middles(self) -> np.ndarray:
        """Of the spans."""
        return self.times[_NODES_PER_SPAN // 2 :: _NODES_PER_SPAN]

    def with_spread(
        self, residuals: Iterable[Block], units: np.ndarray, known: np.ndarray
    ) -> Process:
        """From the curves less their mean, of whose variance at the `middles` some is `known`."""
        plain = np.interp(self.middles, self.times, self._kernel[0].diagonal())
        found = variances_by_span(residuals, units, Bins(self.times[:-1:_NODES_PER_SPAN]))
        logs = np.interp(self.times, self.middles, smooth_log_sd(*found, known, plain))
        return replace(self, spread=np.exp(logs - logs[np.unique(self.nearest)].mean()))

    def in_thin_ends(self) -> Process:
        """Only its changes since the nearest time that enough units reach."""
        return replace(self, throughout=False)

    @property
    def has_spread(self) -> bool:
        return bool(np.ptp(self.spread))

    def spread_at(self, t: np.ndarray) -> np.ndarray:
        return np.asarray(np.interp(t, self.times, self.spread))

    @cached_property
    def _mixing(self) -> np.ndarray:
        """(node, node) from the plain process to this one."""
        plain = np.eye(len(self.times))
        return self.spread[:, None] * (plain if self.throughout else plain - plain[self.nearest])

    @cached_property
    def _kernel(self) -> tuple[np.ndarray, np.ndarray]:
        """The covariance at the nodes, and its derivative by each parameter."""
        (level, walk, variance, reach), power = np.exp(self.parameters[:4]), self.parameters[4]
        lags = np.abs(self.nodes[:, None] - self.nodes) / reach
        decay = variance * np.exp(-(lags**power))
        terms = [np.full_like(lags, level), walk * np.minimum.outer(self.nodes, self.nodes), decay]
        slope = lags**power * decay
        shape = [power * slope, -np.log(np.where(lags > 0, lags, 1)) * slope]
        return np.sum(terms, axis=0), np.array(terms + shape)

    def describe(self, noise: float, span: float) -> str:
        """In the user's units, given the noise variance and the length of all the time."""
        level, walk, variance, reach = np.exp(self.parameters[:4])
        text = (
            f"variances of {level * noise:.3g} for a level, {walk * noise / span:.3g} a unit of "
            f"time for a random walk, and {variance * noise:.3g} with correlation "
            f"exp(-(lag / {reach * span:.3g})^{self.parameters[4]:.2g})"
        )
        if self.has_spread:
            text += f", times a spread from {self.spread.min():.2g} to {self.spread.max():.2g}"
        return text + "; it only continues the curves where few units reach" * (not self.throughout)

    @cached_property
    def _image(self) -> np.ndarray:
        return np.asarray(self.projector @ self._mixing)

    @property
    def covariance(self) -> np.ndarray:
        """Of the modes' coefficients."""
        return np.asarray(self._image @ self._kernel[0] @ self._image.T)

    def gradient(self, by_covariance: np.ndarray) -> np.ndarray:
        """The chain rule, from a gradient by `covariance` to one by the parameters."""
        return np.tensordot(self._kernel[1], self._image.T @ by_covariance @ self._image)
