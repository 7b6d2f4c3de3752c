"""The result of `fmm`."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from curvemix.errors import OptionError, check_choice, check_count
from curvemix.linalg.binned import autocorrelation
from curvemix.linalg.threads import one_thread_if_small
from curvemix.output.sections import Section
from curvemix.plotting import regression as plots
from curvemix.plotting.maps import plot_surfaces
from curvemix.plotting.panels import given_axes
from curvemix.plotting.style import Colors, Where
from curvemix.regression.mixed.bootstrap import bootstrap
from curvemix.regression.mixed.laplace import QUASI_LIKELIHOOD, RUNS_NOTE
from curvemix.regression.mixed.optimise import OptimiserRecord
from curvemix.regression.mixed.same_time_fit import SameTimeFit
from curvemix.regression.results.bootstrap import BootstrapResult
from curvemix.regression.results.covariance import RandomCovariance, describe_covariance
from curvemix.regression.results.mixed_criteria import MixedCriteria
from curvemix.regression.results.regression import RegressionResult
from curvemix.terms import RandomTerm

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# As fine as a panel can show.
_SURFACE_POINTS = 200
# Beyond this many rows, random curves are tabled on a thinner grid.
_MOST_ROWS = 2_000_000
_RESIDUALS = {
    "smooth": "a random curve for each curve, plus white noise",
    "white": "white noise",
    "ar1": "serially correlated noise",
}


@dataclass(frozen=True, eq=False)
class Diagnostics:
    """How a mixed model's covariance was estimated, and what to know before trusting it."""

    method: str
    """``"REML"`` or ``"ML"``."""
    converged: bool
    """Whether the search for the covariance met its tolerance."""
    boundary: bool
    """Whether any variance, of the random curves or of the noise, was estimated as zero."""
    singular: bool
    """Whether any factor's covariance is rank-deficient."""
    vanishing_slope: bool
    """Whether a random slope's variance is next to nothing beside the total."""
    n_participants: int
    """Levels of the outermost factor, which are the units of inference."""
    curves_per_participant: pd.Series
    """The number of curves used, by participant."""
    slope_variables: tuple[str, ...]
    """The columns that have random slopes."""
    n_covariance_parameters: int
    """How many were estimated."""
    covariances: pd.DataFrame
    """For each factor: levels, dimension, free parameters, condition number and flags."""
    optimiser: OptimiserRecord
    """How the search went, and why it stopped."""


class MixedResult(RegressionResult, MixedCriteria):
    """A regression result, with random curves and their covariance."""

    title = "Functional mixed model"
    _plots = (
        *RegressionResult._plots,
        "random_effects",
        "variance",
        "covariance",
        "autocorrelation",
    )

    @property
    def _participants(self) -> RandomTerm:
        """The outermost factor; of crossed ones, the first in the formula."""
        structure = self._mixed.structure
        outermost = [structure.factors[tier] for tier in structure.outermost]
        return min(outermost, key=self.design.random.index)

    @cached_property
    def covariance(self) -> dict[str, RandomCovariance]:
        """The covariance of each factor's random curves; ``"curve"`` is that of curves' own."""
        return {
            name: describe_covariance(self._mixed, tier, name, self._timeline)
            for name, tier in self._tiers.items()
        }

    @property
    def correlation_time(self) -> float | None:
        """With ``residual="ar1"``, the tau in the noise's correlation ``exp(-|s - t| / tau)``."""
        return None if self._mixed.memory is None else float(np.exp(self._mixed.memory))

    @cached_property
    def diagnostics(self) -> Diagnostics:
        """Convergence, and any variances that were estimated as zero."""
        mixed, covariances = self._mixed, self.covariance.values()
        factors = {factor.factor: factor for factor in mixed.structure.factors}
        outer = self._participants
        table = pd.DataFrame(
            {
                "source": c.factor,
                "levels": len(factors[c.factor].levels if c.factor in factors else outer.codes),
                "terms": " + ".join(c.terms),
                "dimension": c.dimension,
                "n_parameters": c.n_parameters,
                "condition_number": c.condition_number,
                "singular": c.singular,
                "vanishing": ", ".join(c.vanishing),
            }
            for c in covariances
        )
        slopes = [name for factor in factors.values() for name in factor.slope_variables]
        counts = pd.Series(np.bincount(outer.codes), pd.Index(outer.levels, name=outer.factor))
        return Diagnostics(
            method="REML" if mixed.structure.options.reml else "ML",
            converged=mixed.optimiser.converged,
            boundary=bool(table["singular"].any() or mixed.posterior.fit.noiseless),
            singular=any(self.covariance[name].singular for name in factors),
            vanishing_slope=any(term != "Intercept" for c in covariances for term in c.vanishing),
            n_participants=len(outer.levels),
            curves_per_participant=counts.rename("curves"),
            slope_variables=tuple(dict.fromkeys(slopes)),
            n_covariance_parameters=self._n_covariance_parameters,
            covariances=table,
            optimiser=mixed.optimiser,
        )

    def random_design(self, factor: str | None = None) -> pd.DataFrame:
        """Each fitted curve's level and random terms z. Its design at t is z (x) B(t).

        Args:
            factor: The grouping factor; by default, the outermost.
        """
        factors = {own.factor: own for own in self._mixed.structure.factors}
        name = self._participants.factor if factor is None else factor
        check_choice("factor", name, factors)
        own = factors[name]
        index = pd.MultiIndex.from_arrays(
            [self.design.rows, own.levels[own.codes]], names=["curve", name]
        )
        return pd.DataFrame(own.z, index, list(own.columns))

    def random_effects(self, grid: ArrayLike | None = None) -> pd.DataFrame:
        """Each level's predicted random curves (BLUPs).

        `se` is the error of prediction. It counts that of the fixed effects, and that of the
        covariance unless it is unstructured.

        Args:
            grid: The times; by default, the fit's `grid`.
        """
        t, mixed, tables = self._timeline.read(grid), self._mixed, []
        for tier, factor in reversed(list(enumerate(mixed.structure.factors))):
            n_levels, n_terms = len(factor.levels), len(factor.columns)
            table = {
                "factor": factor.factor,
                "level": np.repeat(factor.levels, n_terms * len(t)),
                "term": np.tile(np.repeat(factor.columns, len(t)), n_levels),
                "t": np.tile(t, n_levels * n_terms),
                "estimate": mixed.random_curves(tier, t).ravel(),
                "se": mixed.random_errors(tier, t).ravel(),
            }
            tables.append(pd.DataFrame(table))
        return pd.concat(tables, ignore_index=True)

    def variance(self, grid: ArrayLike | None = None) -> pd.DataFrame:
        """The variance from each factor, from curves' own deviations, and from noise, over time.

        They add up to a curve's variance about the population's. A factor's counts its slopes,
        averaged over the fitted curves; `covariance` has each term's own. With ``weights=`` and a
        Gaussian response, they describe the sample, and not the weighted population.

        Args:
            grid: The times; by default, the fit's `grid`.
        """
        t = self._timeline.read(grid)
        return _by_source(self._variances(t), t, "source", "variance")

    def icc(self, grid: ArrayLike | None = None) -> pd.DataFrame:
        """Each factor's share of the total `variance`, over time.

        Args:
            grid: The times; by default, the fit's `grid`.
        """
        t = self._timeline.read(grid)
        variances = self._variances(t)
        total = np.sum(list(variances.values()), axis=0)
        names = [factor.factor for factor in reversed(self._mixed.structure.factors)]
        return _by_source({name: variances[name] / total for name in names}, t, "factor", "icc")

    def residual_autocorrelation(self, lags: int = 20) -> pd.DataFrame:
        """Correlation of the noise at points up to `lags` apart, after all the random curves.

        Under ``residual="ar1"`` it is the correlation that the model fits, not what it leaves.

        Args:
            lags: The longest distance, in points.
        """
        check_count("lags", lags)
        lags = min(lags, self.design.counts.max() - 1)
        values = autocorrelation(self._residual_blocks(own_curves=True), lags)
        return pd.DataFrame({"lag": np.arange(lags + 1), "autocorrelation": values})

    @one_thread_if_small
    def bootstrap(
        self, draws: int = 1000, *, refit: bool = True, seed: int = 0, n_jobs: int | None = None
    ) -> BootstrapResult:
        """Resample participants, and return the fit with errors from the draws.

        Args:
            draws: How many resamples to fit.
            refit: Estimate the covariance and the smoothing anew in each draw, or hold both fixed.
            seed: The same seed gives the same draws.
            n_jobs: The number of workers, as in joblib. It does not change the draws.
        """
        if not isinstance(refit, bool):
            raise OptionError(f"refit must be True or False, not {refit!r}.")
        model, resampled = bootstrap(self.model, draws, refit, seed, n_jobs)
        return BootstrapResult(model, self.seconds, resampled, refit, seed)

    def plot_random_effects(self, *, ax: Where = None, colors: Colors = None) -> Figure:
        """Every level's predicted random curves, with a panel for each term.

        Args:
            ax: One Axes for each panel; by default, a new figure.
            colors: A list of colours, or a colour map.
        """
        t, mixed = self.model.fit.sampling.path, self._mixed
        bundles = {
            f"{factor.factor}: {term}": (
                [f"{factor.factor}={level}" for level in factor.levels],
                curves,
            )
            for tier, factor in reversed(list(enumerate(mixed.structure.factors)))
            for term, curves in zip(
                factor.columns, mixed.random_curves(tier, t).swapaxes(0, 1), strict=True
            )
        }
        return plots.plot_bundles(
            t, bundles, (self.design.data.time_name, self._link_label), ax, colors
        )

    def plot_variance(self, *, ax: Where = None, colors: Colors = None) -> Figure:
        """Variance by source, and each source's share of the total.

        Args:
            ax: One Axes for each panel; by default, a new figure.
            colors: A list of colours, or a colour map.
        """
        variances = self._variances(self.model.fit.sampling.path)
        total = np.sum(list(variances.values()), axis=0)
        shares = {name: variance / total for name, variance in variances.items()}
        lines = {"Variance": variances, "Share of variance (a factor's ICC)": shares}
        return plots.plot_lines(
            self.model.fit.sampling.path, lines, self.design.data.time_name, ax, colors
        )

    def plot_covariance(self, *, ax: Where = None, colors: Colors = None) -> Figure:
        """The covariance surfaces of every source, with those between its terms.

        Args:
            ax: One Axes for each panel; by default, a new figure.
            colors: A list of colours, or a colour map.
        """
        t = np.linspace(
            self.model.fit.sampling.path[0], self.model.fit.sampling.path[-1], _SURFACE_POINTS
        )
        surfaces = {
            f"{name}: {a}" + ("" if a == b else f" (rows) with {b}"): covariance.surface(a, b, t)
            for name, covariance in self.covariance.items()
            for a, b in combinations_with_replacement(covariance.terms, 2)
        }
        return plot_surfaces(t, surfaces, self.design.data.time_name, ax, colors)

    def plot_autocorrelation(
        self, lags: int = 20, *, ax: Where = None, colors: Colors = None
    ) -> Figure:
        """`residual_autocorrelation`.

        Args:
            lags: The longest distance, in points.
            ax: One Axes for each panel; by default, a new figure.
            colors: A list of colours, or a colour map.
        """
        lag, values = self.residual_autocorrelation(lags).to_numpy().T
        lines = {"Residual autocorrelation": {"": values}}
        figure = plots.plot_lines(lag, lines, "Lag, in points", ax, colors)
        (figure.axes if ax is None else given_axes(ax, 1))[0].locator_params(axis="x", integer=True)
        return figure

    def _tables(self) -> dict[str, pd.DataFrame]:
        n_curves = sum(len(term.levels) * len(term.columns) for term in self.design.random)
        stride = -(-n_curves * len(self.grid) // _MOST_ROWS)
        return super()._tables() | {
            "random_effects": self.random_effects(self.grid[::stride]),
            "variance": self.variance(),
            "icc": self.icc(),
        }

    def _sections(self) -> list[Section]:
        mixed, diagnostics = self._mixed, self.diagnostics
        options, counts = mixed.structure.options, diagnostics.curves_per_participant
        sizes = f"{counts.min()}" + (f" to {counts.max()}" if counts.min() < counts.max() else "")
        facts = {
            "Participants": f"{len(counts):,} ({counts.index.name}), with {sizes} curves each",
            "Covariance": f"{options.covariance}, in {mixed.structure.reported_basis[0]}",
            "Residual": _RESIDUALS[options.residual],
        }
        gaussian = self.model.problem.family.gaussian
        if self.design.weights is not None:
            facts["Covariance"] += "; unweighted" if gaussian else "; by pseudo-likelihood"
        elif mixed.structure.filled:
            facts["Gaps"] = "filled by their expected values, which add no evidence"
        elif mixed.optimiser.method != QUASI_LIKELIHOOD:
            facts[f"{diagnostics.method} criterion"] = (
                f"{self.criterion:.2f} (AIC {self.aic:.1f}, BIC {self.bic:.1f}), "
                f"converged in {mixed.optimiser.evaluations} evaluations"
            )
        if not gaussian:
            facts["Residual"] = facts["Residual"].replace("white noise", "the family's own noise")
        if mixed.structure.refitted:
            facts["Curve predictors"] = "weighted within each time, for same-time effects"
        if isinstance(mixed, SameTimeFit):
            facts["Covariance"] = (
                f"within each of {mixed.cells.size:,} times, for same-time effects"
            )
            facts["Residual"] = "all else in a curve, with any correlation over time"
            if any(mixed.gaps):
                facts["Gaps"] = f"{mixed.gaps[0]:,} predicted from earlier values"
            if mixed.gaps[1]:
                facts["Gaps"] += f"; {mixed.gaps[1]:,} reach times with too few curves for that"
        if self.correlation_time is not None:
            facts["Residual"] += f", with time constant {self.correlation_time:.4g}"
        means = pd.Series(
            {k: v.mean() for k, v in self._variances(self.model.fit.sampling.path).items()}
        )
        table = pd.DataFrame(
            {"source": means.index, "variance": means, "share": means / means.sum()}
        )
        notes = ["Variances are averages over time."]
        if self.design.weights is not None:
            notes += ["They describe the sample, not the weighted population."] * gaussian
            notes.append("With weights there is no likelihood or AIC.")
        if mixed.optimiser.method == QUASI_LIKELIHOOD:
            notes.append(RUNS_NOTE)
        if mixed.posterior.fit.noiseless:
            notes.append(
                "The noise is too small beside the rest to measure: this is an upper bound."
            )
        for name, covariance in self.covariance.items():
            if covariance.vanishing:
                notes.append(f"{name}: negligible variance in {', '.join(covariance.vanishing)}.")
            elif covariance.singular:
                notes.append(f"{name}: the covariance is singular, an optimum on the boundary.")
        return [*super()._sections(), Section("Random curves", facts, table, notes)]


def _by_source(curves: dict[str, np.ndarray], t: np.ndarray, key: str, value: str) -> pd.DataFrame:
    return pd.DataFrame(
        {
            key: np.repeat(list(curves), len(t)),
            "t": np.tile(t, len(curves)),
            value: np.concatenate(list(curves.values())),
        }
    )
