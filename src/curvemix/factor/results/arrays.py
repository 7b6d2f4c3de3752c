"""The arrays of a factor model: draws, their means, and eigenfunctions."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from curvemix.components.algebra.eigen import covariance_root, decompose
from curvemix.components.results.level import score_table
from curvemix.errors import OptionError, check_choice
from curvemix.factor.options import MOST_BYTES
from curvemix.factor.posterior import FactorModel
from curvemix.factor.problem import Problem
from curvemix.factor.results.means import mean_curve_draws, mean_curves
from curvemix.linalg.grids import trapezoid_weights
from curvemix.output.labels import curve_index
from curvemix.output.timeline import Timeline

# Draws of a covariance grow with the square of the times.
_MOST_TIMES = 50


def reporting_times(problem: Problem, grid: ArrayLike | None) -> Timeline:
    """The data's grid if it is short, an even one if not, or the user's if it covers the data."""
    data, (start, stop) = problem.design.data, problem.span
    short = data.grid is not None and len(data.grid) <= _MOST_TIMES
    default = data.grid if short else np.linspace(start, stop, _MOST_TIMES)
    t = Timeline(np.asarray(default), problem.periodic).read(grid)
    if (np.diff(t) <= 0).any():
        raise OptionError("The times of grid must increase. Sort them, and remove repeats.")
    slack = 1e-9 * (stop - start)
    if t[0] > start + slack or t[-1] < stop - slack:
        raise OptionError(
            f"grid runs from {t[0]:g} to {t[-1]:g}, and does not cover the data, which run from "
            f"{start:g} to {stop:g}. Widen it, or cut the data with subset(time=...)."
        )
    return Timeline(t.copy(), problem.periodic)


class FactorDraws:
    """Draws begin (chain, draw). Joint matrices are channel-major: all x times, then all y."""

    model: FactorModel
    """The draws, and the sums of the data that they came from."""
    _timeline: Timeline

    @property
    def grid(self) -> np.ndarray:
        """The times at which curves are reported by default."""
        return self._timeline.grid

    @property
    def channels(self) -> tuple[str, ...]:
        """The responses' names."""
        return self.model.problem.design.responses

    @property
    def n_components(self) -> int | tuple[int, ...]:
        """The number of factors; with `group`, (between, within)."""
        ranks = self.model.ranks
        return ranks[0] if len(ranks) == 1 else ranks

    @property
    def mean_draws(self) -> np.ndarray:
        """(chain, draw, channel, time), at the average design row.

        With participants, these are independent draws from the jackknife's t distribution.
        """
        return self._mean_draws(self.grid)

    @property
    def mean(self) -> np.ndarray:
        """(channel, time) the centre of `mean_draws`."""
        return mean_curves(self.model, self._average_row, self.grid)

    @property
    def covariance_draws(self) -> np.ndarray:
        """(chain, draw, CG, CG) joint covariance of a curve, without noise. Built on each use.

        With participants, these have their degrees of freedom, and so a longer upper tail than the
        posterior: take their quantiles, not their mean.
        """
        return self.covariance_at(None, draws=True)

    @property
    def covariance(self) -> np.ndarray:
        """(CG, CG) the posterior mean; with participants, from an analysis of variance."""
        return self.covariance_at(None)

    def covariance_at(
        self, grid: ArrayLike | None, *, draws: bool = False, source: str = "total"
    ) -> np.ndarray:
        """`covariance` at other times, or its `draws`.

        Args:
            grid: The times.
            draws: Give each draw, and not the estimate.
            source: With participants, ``"between"`` or ``"within"``, which add up to the
                ``"total"``.
        """
        check_choice("source", source, self.model.levels)
        t = self._timeline.read(grid)
        count = self.model.noise_sd[..., 0].size if draws else 1
        if (needed := 8 * count * (len(t) * len(self.channels)) ** 2) > MOST_BYTES:
            raise OptionError(
                f"The covariance at {len(t):,} times would take {needed / 1e9:.1f} GB; the limit "
                f"is {MOST_BYTES / 1e9:g}. Give covariance_at fewer times, or use loading_draws."
            )
        return (self.model.widened().covariance_draws if draws else self.model.covariance)(
            t, source
        )

    @property
    def loading_draws(self) -> np.ndarray:
        """(chain, draw, component, time, channel), participants' first. Free to rotate."""
        return self.model.loadings(self.grid).mT

    @property
    def score_draws(self) -> np.ndarray:
        """(chain, draw, curve used, component), which go with `loading_draws` and rotate too."""
        return self.model.draws.scores.mT

    @property
    def noise_sd_draws(self) -> np.ndarray:
        """(chain, draw, channel)"""
        return self.model.noise_sd

    @property
    def noise_variance(self) -> np.ndarray:
        """(channel,) posterior means."""
        return (self.noise_sd_draws**2).mean(axis=(0, 1))

    @property
    def eigenvalues(self) -> np.ndarray:
        """The leading ones of `covariance`, with the channels' integrals added."""
        return self._eigen[0].copy()

    @property
    def eigenfunctions(self) -> np.ndarray:
        """(component, channel, time) of `covariance`, each of unit L2 norm over all channels."""
        return self._eigen[1].reshape(-1, len(self.channels), len(self.grid)).copy()

    @property
    def eigenfunction_draws(self) -> np.ndarray:
        """(chain, draw, component, channel, time), each draw's own, signed as `eigenfunctions`."""
        loadings, count, size = self._flat_loadings(), len(self.eigenvalues), len(self.grid)
        for d in self.model.remainders:
            widths = [(0, 0)] * 3 + [(d * size, (len(self.channels) - d - 1) * size)]
            own = np.pad(self.model.remainder_draws(d, self.grid), widths)
            loadings = np.concatenate([loadings, own], axis=2)
        values, turns = np.linalg.eigh(loadings * self._weights @ loadings.mT)
        values, turns = values[..., ::-1][..., :count], turns[..., ::-1][..., :count]
        functions = turns.mT @ loadings / np.sqrt(values)[..., None]
        functions *= np.sign(np.vecdot(functions, self._eigen[1] * self._weights))[..., None]
        return functions.reshape(*functions.shape[:3], len(self.channels), -1)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Each curve's posterior mean score on `eigenfunctions`; NaN if it was left out."""
        design, basis = self.model.problem.design, self.model.problem.basis.evaluate(self.grid)
        functions = (self._eigen[1] * self._weights).reshape(self.eigenfunctions.shape) @ basis
        values = np.tensordot(self.model.deviations(), functions, ([0, 2], [1, 2]))
        return score_table(values, curve_index(design.data), design.rows)

    def _mean_draws(self, t: np.ndarray) -> np.ndarray:
        return mean_curve_draws(self.model, self._average_row, t)

    @property
    def _average_row(self) -> np.ndarray:
        return self.model.problem.design.x.mean(axis=0)

    def _flat_loadings(self) -> np.ndarray:
        loadings = self.model.loadings(self.grid)
        return loadings.reshape(*loadings.shape[:3], -1)

    @property
    def _weights(self) -> np.ndarray:
        return np.tile(trapezoid_weights(self.grid), len(self.channels))

    @cached_property
    def _eigen(self) -> tuple[np.ndarray, np.ndarray, float]:
        """The leading eigenvalues and (component, CG) functions, and the total variance."""
        basis = np.kron(np.eye(len(self.channels)), self.model.problem.basis.evaluate(self.grid))
        root = covariance_root(self.model.coefficient_covariance())
        eigen, count = decompose(root, basis, self._weights), sum(self.model.ranks)
        functions = (basis @ eigen.loadings / np.sqrt(eigen.values)).T
        return eigen.values[:count], functions[:count], float(eigen.values.sum())
