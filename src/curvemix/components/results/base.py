"""What the results of `fpca` and `mfpca` share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Hashable
from functools import cached_property, partial
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from curvemix.bridge import Comparison, require_r
from curvemix.components import plots as plots
from curvemix.components.bootstrap import bootstrap
from curvemix.components.in_r.compare import compare_components, packages_for
from curvemix.components.model import ComponentModel
from curvemix.components.predictive import Predictive, calibrate
from curvemix.components.reconstruction import given_fit, reconstruct
from curvemix.components.results import export
from curvemix.components.results.answer import MOST_LISTED, answer
from curvemix.components.results.bootstrap import ComponentBootstrap
from curvemix.components.results.level import Level, component_names
from curvemix.components.scores import Components, Sample
from curvemix.data import Curves
from curvemix.data.selection import matching, positions
from curvemix.errors import (
    DataError,
    FitWarning,
    ModelError,
    OptionError,
    check_choice,
    check_count,
    check_share,
    first_few,
    warn,
)
from curvemix.linalg.basis_choices import Cyclic, Fourier
from curvemix.linalg.threads import one_thread_if_small
from curvemix.output.labels import point_table
from curvemix.output.pictures import Drawing
from curvemix.output.result import Result
from curvemix.output.sections import Section
from curvemix.output.timeline import Timeline
from curvemix.plotting.maps import plot_surfaces
from curvemix.plotting.regression import plot_fitted
from curvemix.plotting.style import Colors, Where
from curvemix.terms import Design, Units

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# As fine as a panel can show.
_MOST_DRAWN_TIMES = 200


class ComponentResult(Result):
    """A mean curve, and the components of each level.

    Attributes:
        grid: The times of `mean`, and of the eigenfunctions and covariances.
        failed_scores: The participants, or curves, whose scores could not be solved for.
    """

    _level_names: tuple[str, ...]
    _plots = ("components", "scree", "scores", "covariance", "fitted")

    def __init__(self, model: ComponentModel, started: float) -> None:
        self.model, self._components = model, Components(model)
        self.grid = self._components.grid
        self._timeline = Timeline(self.grid, isinstance(model.inputs.basis, Cyclic | Fourier))
        values, se, self.failed_scores = self._score_tables(None)
        self._levels = {
            name: Level(self._components, i, self._timeline, values[i], se[i])
            for i, name in enumerate(self._level_names)
        }
        self.seconds = perf_counter() - started

    @abstractmethod
    def _participants(self, data: Curves, rows: np.ndarray) -> np.ndarray | None:
        """Each curve's participant, as a code."""

    @abstractmethod
    def _labelled(self, sample: Sample, arrays: list[np.ndarray]) -> list[pd.DataFrame]:
        """A table for each level's array."""

    @property
    def design(self) -> Design:
        return self.model.inputs.design

    @property
    def levels(self) -> dict[str, Level]:
        """The components of each level, by name."""
        return dict(self._levels)

    @property
    def method(self) -> str:
        """The method that was used."""
        return self.model.method

    @property
    def noise_variance(self) -> float:
        """The variance of the independent error at each point."""
        return float(self.model.noise_variance)

    @property
    def mean(self) -> np.ndarray:
        """The mean curve on `grid`; with covariates, at the average design row."""
        return self.mean_at(None)

    def mean_at(self, grid: ArrayLike | None) -> np.ndarray:
        """`mean` at other times.

        Args:
            grid: The times.
        """
        return self.design.x.mean(axis=0) @ self._effects(self._timeline.read(grid))

    def table(self, grid: ArrayLike | None = None) -> pd.DataFrame:
        """The mean and each level's variance, with the number of `units` that reach each time.

        Where they are too few, `estimable` is False, and the numbers can be far off.

        Args:
            grid: The times; by default, the fit's `grid`.
        """
        t = self._timeline.read(grid)
        columns = {"t": t, "mean": self.mean_at(t)}
        for i, name in enumerate(self._levels):
            label = "variance" if len(self._levels) == 1 else f"variance_{name}"
            columns[label] = (self._components.root(i, t) ** 2).sum(axis=1)
        return self.model.inputs.reach.marked(pd.DataFrame(columns))

    def coef(self, grid: ArrayLike | None = None) -> pd.DataFrame:
        """The coefficient curves of the mean. For their errors, use `fosr` or `fmm`.

        Args:
            grid: The times; by default, the fit's `grid`.
        """
        t, terms = self._timeline.read(grid), self.design.columns
        columns = {"term": np.repeat(terms, len(t)), "t": np.tile(t, len(terms))}
        table = pd.DataFrame(columns | {"estimate": self._effects(t).ravel()})
        return self.model.inputs.reach.marked(table)

    def _effects(self, t: np.ndarray) -> np.ndarray:
        return self.model.mean.basis.combine(t, self.model.mean.coefficients)

    def variance_explained(self) -> pd.DataFrame:
        """Each component's eigenvalue, and its share of its level and of both, noise aside."""
        total = sum(level.total_variance for level in self._levels.values()) or 1
        tables = [
            pd.DataFrame(
                {
                    "level": name,
                    "component": component_names(level.n_components),
                    "eigenvalue": level.eigenvalues,
                    "share": level.pve,
                    "cumulative": level.pve.cumsum(),
                    "share_of_total": level.eigenvalues / total,
                }
            )
            for name, level in self._levels.items()
        ]
        if len(tables) == 1:
            return tables[0].drop(columns=["level", "share_of_total"])
        return pd.concat(tables, ignore_index=True)

    def variance_by_level(self) -> pd.DataFrame:
        """The variance at a point that each level and the noise give, averaged over time."""
        span = self._components.weights.sum()
        variances = [level.total_variance / span for level in self._levels.values()]
        variance = np.array([*variances, self.noise_variance])
        columns = {"variance": variance, "share": variance / variance.sum()}
        return pd.DataFrame({"level": [*self._levels, "noise"], **columns})

    @one_thread_if_small
    def predict(
        self,
        new: Curves | None = None,
        grid: ArrayLike | None = None,
        level: float = 0.95,
        conditional: bool = False,
        noise: bool = False,
    ) -> pd.DataFrame:
        """Reconstruct the curves `new`, by default those fitted, from their observed values.

        There is one row per point of the curves, observed or not, or per time of `grid`. Times
        after a curve's last point are forecasts. Pointwise intervals (`lower`, `upper`) and the
        simultaneous band are for the whole curve, or with `noise` for new observations of it. They
        are calibrated on curves left out of the fit, so the first call refits it up to six times.

        Args:
            new: The curves; by default, those fitted.
            grid: The times; by default, each curve's own.
            level: The probability with which intervals and bands hold.
            conditional: Treat the mean and covariances as known.
            noise: Give limits for new observations, and not for the smooth curve.
        """
        check_share("level", level)
        sample = self._sample(new)
        data = sample.data
        if grid is not None:
            times = self._timeline.read(grid)
            curve, place = np.divmod(np.arange(len(data) * len(times)), len(times))
            t = times[place]
            times, place = np.sort(times), np.argsort(np.argsort(times))[place]
        elif data.grid is not None:
            (curve, t), times = data.points(), data.grid
            place = np.searchsorted(times, t)
        else:
            (curve, t), lengths = data.points(), data.lengths
            starts = np.cumsum(lengths) - lengths
            place = np.arange(len(t)) - starts[curve]
            steps = np.minimum(np.arange(lengths.max()), lengths[:, None] - 1)
            times = t[starts[:, None] + steps][sample.rows]
        position = np.full(len(data), -1)
        position[sample.rows] = np.arange(len(sample.rows))
        if conditional:
            values = given_fit(self._components, sample, times, level, noise)
        else:
            values = reconstruct(self._components, self._predictive, sample, times, level, noise)
        values = values[:, position[curve], place]
        values[:, position[curve] < 0] = np.nan
        estimate, se, half, band = values
        columns = {"t": t, "estimate": estimate, "se": se, "lower": estimate - half}
        columns |= {"upper": estimate + half, "band_lower": estimate - band}
        return point_table(data, curve, columns | {"band_upper": estimate + band})

    @one_thread_if_small
    def bootstrap(
        self, draws: int = 200, seed: int = 0, n_jobs: int | None = None
    ) -> ComponentBootstrap:
        """Intervals for eigenvalues and eigenfunctions, by refitting to resampled participants.

        With one level, curves are resampled.

        Args:
            draws: How many resamples to fit.
            seed: The same seed gives the same draws.
            n_jobs: The number of workers, as in joblib. It does not change the draws.
        """
        refits = bootstrap(self._components, draws, seed, n_jobs)
        return ComponentBootstrap(self._levels, self.grid, self.design.data.time_name, refits, seed)

    @cached_property
    @one_thread_if_small
    def _predictive(self) -> Predictive | None:
        return calibrate(self.model)

    def _sample(self, new: Curves | None) -> Sample:
        if new is None:
            return Sample.fitted(self.model)
        x, response = self.design.encode(new), self.design.responses[0]
        if response not in [*new.variables, *new.covariates.columns]:
            raise DataError(
                f"The new curves have no variable {response!r}, and scores come from its observed "
                "values. For other times, give the curves with their values, and grid=."
            )
        self._timeline.check(np.array(new.domain), "The new data")
        rows = np.arange(len(new))
        return Sample(new, rows, x, new.observed_counts(response), self._participants(new, rows))

    def _score_tables(
        self, new: Curves | None
    ) -> tuple[list[pd.DataFrame], list[pd.DataFrame], list[Hashable]]:
        sample = self._sample(new)
        scores = self._components.score(sample)
        values, se = (self._labelled(sample, arrays) for arrays in (scores.values, scores.se))
        lost = scores.failed if sample.participants is not None else sample.rows[scores.failed]
        failed = list(values[0].index[lost])
        if failed:
            warn(
                f"The scores of {first_few(failed)} could not be solved for, and are NaN. Give a "
                "larger noise_variance=.",
                FitWarning,
            )
        return values, se, failed

    def plot_components(
        self, n_components: int = 3, *, ax: Where = None, colors: Colors = None
    ) -> Figure:
        """The mean, plus and minus two standard deviations of each level's first components.

        Args:
            n_components: How many to draw.
            ax: One Axes for each panel; by default, a new figure.
            colors: A list of colours, or a colour map.
        """
        check_count("n_components", n_components)
        t = self.grid if len(self.grid) > 50 else self._drawn_times
        shifts = {}
        for name, level in self._levels.items():
            scaled = 2 * np.sqrt(level.eigenvalues)[:, None] * level.eigenfunctions_at(t)
            for k, shift in enumerate(scaled[:n_components]):
                shifts[f"{self._title(name, f'PC{k + 1}')} ({level.pve[k]:.1%})"] = shift
        estimable = self.model.inputs.reach.estimable(t)
        return plots.plot_components(
            t, estimable, self.mean_at(t), shifts, self._axis_labels, ax, colors
        )

    def plot_scree(self, *, ax: Where = None, colors: Colors = None) -> Figure:
        """Each component's share of its level's variance.

        Args:
            ax: One Axes for each panel; by default, a new figure.
            colors: A list of colours, or a colour map.
        """
        levels = self._drawn_levels()
        return plots.plot_scree(
            {self._title(n, "variance explained"): v.pve for n, v in levels}, ax, colors
        )

    def plot_scores(
        self, by: str | None = None, *, ax: Where = None, colors: Colors = None
    ) -> Figure:
        """Each level's first two scores, coloured `by` a covariate.

        Args:
            by: The covariate that colours the points.
            ax: One Axes for each panel; by default, a new figure.
            colors: A list of colours, or a colour map.
        """
        tables, colours = {}, {}
        for name, level in self._drawn_levels():
            title = self._title(name, "scores")
            tables[title] = level.scores.to_numpy()
            if by is not None:
                check_choice("covariate", by, self.design.data.covariates.columns)
                colours[title] = self._covariate(name, self.design.data.covariates[by])
        return plots.plot_scores(tables, colours, ax, colors)

    def plot_covariance(self, *, ax: Where = None, colors: Colors = None) -> Figure:
        """Each level's covariance surface.

        Args:
            ax: One Axes for each panel; by default, a new figure.
            colors: A list of colours, or a colour map.
        """
        t = self._drawn_times
        estimable = self.model.inputs.reach.estimable(t)
        surfaces = {
            self._title(n, "covariance"): plots.claimed(v.covariance_at(t), estimable)
            for n, v in self._levels.items()
        }
        return plot_surfaces(t, surfaces, self.design.data.time_name, ax, colors)

    def plot_fitted(self, curves: Any = None, *, ax: Where = None, colors: Colors = None) -> Figure:
        """Some curves (by default nine), each with its reconstruction and 95% simultaneous band.

        Args:
            curves: The curves to draw, as in `Curves.subset`.
            ax: One Axes for each panel; by default, a new figure.
            colors: A list of colours, or a colour map.
        """
        design, fitted = self.design, Sample.fitted(self.model)
        rows = self._drawn_curves
        if curves is not None:
            chosen = matching(curves, design.data.covariates) if isinstance(curves, str) else curves
            rows = positions(chosen, len(design.data))
        if not (len(rows) and np.isin(rows, design.rows).all()):
            raise OptionError("Choose at least one curve, and none that was left out of the fit.")
        # A curve's reconstruction also draws on its participant's other curves.
        places = np.searchsorted(design.rows, rows)
        related = np.flatnonzero(np.isin(fitted.codes, fitted.codes[places]))
        t = self.grid if len(self.grid) > _MOST_DRAWN_TIMES else self._drawn_times
        values = reconstruct(self._components, self._predictive, fitted.take(related), t, 0.95)
        estimate, *_, band = values[:, np.searchsorted(related, places)]
        data, titles = design.data.subset(rows), design.data.labels(rows)
        observed = (*data.points(), data.flat(design.responses[0]))
        edges = estimate - band, estimate + band
        return plot_fitted(*observed, t, estimate, titles, self._axis_labels, edges, ax, colors)

    def _report_plots(self) -> list[Drawing]:
        main, *others = super()._report_plots()
        caption = f"{main.caption} {self._shares_note}"
        draw = partial(self.plot_components, MOST_LISTED)
        return [main._replace(draw=draw, caption=caption), *others]

    @property
    def _shares_note(self) -> str:
        if len(self._levels) == 1:
            return "A share is of the smooth variation between curves, which leaves out the noise."
        return "A share is of its own level's variation, which leaves out the noise."

    @property
    def _answer(self) -> list[Section]:
        return answer(self)

    @property
    def _units(self) -> Units | None:
        return None

    def _covariate(self, level: str, column: pd.Series) -> pd.Series:
        """A covariate's value for each row of a level's scores."""
        return column

    def _drawn_levels(self) -> list[tuple[str, Level]]:
        levels = [(name, level) for name, level in self._levels.items() if level.n_components]
        if not levels:
            raise ModelError("No component stands above the noise, so there is none to draw.")
        return levels

    def _title(self, level: str, what: str) -> str:
        title = f"{level}: {what}" if len(self._levels) > 1 else what
        return title[0].upper() + title[1:]

    @property
    def _drawn_times(self) -> np.ndarray:
        return np.linspace(self.grid[0], self.grid[-1], _MOST_DRAWN_TIMES)

    @property
    def _axis_labels(self) -> tuple[str, str]:
        return self.design.data.time_name, self.design.responses[0]

    def _sections(self) -> list[Section]:
        given = self.model.inputs.noise_variance is not None
        facts = self.model.facts | {
            "Noise SD": f"{np.sqrt(self.noise_variance):.4g}" + (", as given" if given else ""),
            "Score systems that failed": first_few(self.failed_scores) or "none",
        }
        table = self.variance_explained()
        shown = table[table["component"].isin(component_names(MOST_LISTED))]
        notes = [self._shares_note, "Standard errors of scores are conditional on the fit."]
        if "share_of_total" in table:
            notes[0] += " share_of_total is of both levels together."
        if len(shown) < len(table):
            notes.insert(0, f"variance_explained() lists {len(table) - len(shown)} more.")
        thin = self.model.inputs.reach.caution(self.grid, self.design.data.time_name)
        return [
            Section("Model", facts, notes=[thin] if thin else []),
            Section("Variance at a point, averaged over time", table=self.variance_by_level()),
            Section("Components", table=shown, notes=notes),
        ]

    def _tables(self) -> dict[str, pd.DataFrame]:
        return export.tables(self)

    def _method_sentences(self) -> list[str]:
        return export.describe(self)

    def _require_r(self) -> None:
        require_r(packages_for(self.model.method))

    def _compare(self) -> Comparison:
        return compare_components(self.model, self.seconds)
