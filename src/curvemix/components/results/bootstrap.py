"""Bootstrap intervals for eigenvalues and eigenfunctions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from curvemix.components.bootstrap import Draw
from curvemix.components.model import Inputs
from curvemix.components.results.level import Level, component_names
from curvemix.data import Curves
from curvemix.errors import ModelError, check_count, check_share
from curvemix.inference.max_t import t_quantile
from curvemix.output.saving.fits import Saveable
from curvemix.plotting.bands import Estimate, plot_estimates
from curvemix.plotting.style import Colors, Where
from curvemix.resampling import Draws

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# With fewer, a chi-squared interval's upper end runs to hundreds of times the estimate.
_FEWEST_DF = 4


class ComponentBootstrap(Saveable):
    """Refits to resampled participants. Components are matched by order, and aligned in sign.

    Attributes:
        eigenvalue_draws: By level, (draw, component).
        eigenfunction_draws: By level, (draw, component, time).
        failures: How many draws failed, by reason. They are left out of everything else.
    """

    def __init__(
        self,
        levels: Mapping[str, Level],
        grid: np.ndarray,
        time: str,
        draws: Draws[Draw],
        seed: int,
    ) -> None:
        self._levels, self.grid, self._time, self.seed = levels, grid, time, seed
        self.failures, self._n_units = draws.failures, draws.picks.shape[1]
        self.n_draws = len(draws.values) + sum(draws.failures.values())
        self.eigenvalue_draws, self.eigenfunction_draws = (
            {
                name: np.array([draw[i][part] for draw in draws.values])
                for i, name in enumerate(levels)
            }
            for part in (0, 1)
        )

    def eigenvalues(self, level: float = 0.95) -> pd.DataFrame:
        """Intervals from the scaled chi-squared distribution that has the draws' variance.

        Percentiles would be too low for so skewed a statistic.

        Args:
            level: The probability with which intervals and bands hold.
        """
        check_share("level", level)
        tables = {}
        for name, fitted in self._levels.items():
            estimate, se = fitted.eigenvalues, self._se(self.eigenvalue_draws[name])
            # A small sample seldom shows its tails, so they are taken to be at least normal.
            se = np.maximum(se, estimate * np.sqrt(2 / self._df(name)))
            df = np.maximum(2 * (estimate / np.maximum(se, 1e-8 * estimate)) ** 2, _FEWEST_DF)
            lower, upper = (
                estimate * df / special.chdtri(df, [[0.5 - level / 2], [0.5 + level / 2]])
            )
            half = se * t_quantile(self._n_units - 1, 1 - level)
            tables[name] = {
                "component": component_names(len(estimate)),
                "estimate": estimate,
                "se": se,
                "lower": np.where(df > _FEWEST_DF, lower, np.clip(estimate - half, 0, lower)),
                "upper": np.maximum(upper, estimate + half),
            }
        return self._stacked(tables)

    def eigenfunctions(self, level: float = 0.95) -> pd.DataFrame:
        """Pointwise intervals and simultaneous bands on `grid`.

        Args:
            level: The probability with which intervals and bands hold.
        """
        check_share("level", level)
        pointwise = t_quantile(self._n_units - 1, 1 - level)
        tables = {}
        for name, fitted in self._levels.items():
            estimate, draws = fitted.eigenfunctions, self.eigenfunction_draws[name]
            se = self._se(draws)
            largest = (
                np.abs(draws - estimate) / np.maximum(se, 1e-12 * np.abs(estimate).max(initial=0))
            ).max(axis=-1)
            critical = (
                np.quantile(largest, level, axis=0) * pointwise / t_quantile(np.inf, 1 - level)
            )
            band = np.maximum(critical, pointwise)[:, None] * se
            tables[name] = {
                "component": np.repeat(component_names(len(estimate)), len(self.grid)),
                "t": np.tile(self.grid, len(estimate)),
                "estimate": estimate.ravel(),
                "se": se.ravel(),
                "lower": (estimate - pointwise * se).ravel(),
                "upper": (estimate + pointwise * se).ravel(),
                "band_lower": (estimate - band).ravel(),
                "band_upper": (estimate + band).ravel(),
            }
        return self._inputs.reach.marked(self._stacked(tables))

    def plot(
        self, n_components: int = 3, level: float = 0.95, *, ax: Where = None, colors: Colors = None
    ) -> Figure:
        """Each level's first eigenfunctions, with their intervals and bands.

        Args:
            n_components: How many to draw.
            level: The probability with which intervals and bands hold.
            ax: One Axes for each panel; by default, a new figure.
            colors: A list of colours, or a colour map.
        """
        check_count("n_components", n_components)
        table = self.eigenfunctions(level)
        if table.empty:
            raise ModelError("No component stands above the noise, so there is none to draw.")
        table = table[table["component"].isin(component_names(n_components))]
        prefix = table["level"].str.capitalize() + ": " if "level" in table else ""
        estimates = [
            Estimate(
                str(title), rows.assign(estimable=rows.get("estimable", True)), "Eigenfunction"
            )
            for title, rows in table.groupby(prefix + table["component"], sort=False)
        ]
        return plot_estimates(estimates, self._time, level, ax, colors)

    def tables(self) -> dict[str, pd.DataFrame]:
        """`eigenvalues` and `eigenfunctions`, by name."""
        return {"eigenvalues": self.eigenvalues(), "eigenfunctions": self.eigenfunctions()}

    @property
    def _inputs(self) -> Inputs:
        return next(iter(self._levels.values()))._components.model.inputs

    def _curves_read(self) -> tuple[Curves, set[str]]:
        design = self._inputs.design
        return design.data, design.names_read

    def _df(self, name: str) -> int:
        n_scored = len(self._levels[name].scores.dropna())
        return max(n_scored - (self._n_units if name == "within" else 1), 1)

    def _se(self, draws: np.ndarray) -> np.ndarray:
        # Resampling n units understates a variance by (n - 1) / n.
        return draws.std(axis=0, ddof=1) * np.sqrt(self._n_units / (self._n_units - 1))

    def _stacked(self, tables: Mapping[str, dict]) -> pd.DataFrame:
        frames = [pd.DataFrame({"level": name, **table}) for name, table in tables.items()]
        return (
            pd.concat(frames, ignore_index=True) if frames[1:] else frames[0].drop(columns="level")
        )

    def __repr__(self) -> str:
        failed = sum(self.failures.values())
        return (
            f"<Bootstrap of components: {self.n_draws:,} draws, {failed} failed, seed {self.seed}>"
        )
