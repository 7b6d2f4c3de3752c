"""The result of `factor_model`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from curvemix.bridge import Comparison, require_r
from curvemix.components.plots import claimed
from curvemix.errors import (
    DependencyError,
    OptionError,
    check_choice,
    check_count,
    check_share,
)
from curvemix.factor.in_r import compare_factors
from curvemix.factor.posterior import FactorModel
from curvemix.factor.ranks import FOLDS
from curvemix.factor.results import export
from curvemix.factor.results import plots as plots
from curvemix.factor.results.diagnostics import complaint, diagnose
from curvemix.factor.results.means import mean_curve_draws
from curvemix.factor.results.tables import FactorTables
from curvemix.linalg.grids import even_grid
from curvemix.output.pictures import Drawing
from curvemix.output.result import Result
from curvemix.output.sections import Section
from curvemix.output.timeline import Timeline
from curvemix.plotting.style import Colors, Where
from curvemix.terms import Design, Units

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from xarray import DataTree

# As many as fit a page.
_MODE_PANELS = 12
_SHARES = (
    "A share is of all that varies smoothly between curves, including what the factors leave, "
    "and without the noise."
)


class FactorResult(FactorTables, Result):
    """The posterior of a mean and a joint covariance."""

    title = "Bayesian functional factor model"

    def __init__(
        self,
        model: FactorModel,
        timeline: Timeline,
        group: str | Sequence[str],
        started: float,
    ) -> None:
        self.model, self._timeline = model, timeline
        self.group = [group] if isinstance(group, str) else list(group)
        self.diagnostics = diagnose(model)
        """R-hat and bulk ESS of the mean, covariance and noise, at five times."""
        path = ("path",) if len(self.channels) > 1 else ()
        terms = ("coefficients",) if self.terms != ("Intercept",) else ()
        self._plots = (*path, *terms, "mean", "modes", "covariance", "traces")
        self.seconds = perf_counter() - started

    @property
    def design(self) -> Design:
        return self.model.problem.design

    @property
    def converged(self) -> bool:
        """Whether every R-hat is at most 1.01, and every ESS at least 400."""
        return not complaint(self.diagnostics)

    @property
    def selection(self) -> pd.DataFrame | None:
        """The held-out log density of each `n_components` tried, unless it was given."""
        return self.model.selection

    def to_arviz(self) -> DataTree:
        """The identified quantities as an ArviZ DataTree, with a ``posterior`` group."""
        try:
            from arviz_base import from_dict
        except ImportError:
            raise DependencyError(
                "to_arviz needs arviz-base and xarray: pip install 'curvemix[arviz]'"
            ) from None
        model = self.model.widened()
        terms = [mean_curve_draws(self.model, row, self.grid) for row in np.eye(len(self.terms))]
        posterior = {
            "mean": (self.mean_draws, ["channel", "time"]),
            "coefficient": (np.stack(terms, axis=2), ["term", "channel", "time"]),
            "variance": (model.variance_draws(self.grid), ["channel", "time"]),
            "noise_sd": (self.noise_sd_draws, ["channel"]),
        }
        coords = {"channel": [*self.channels], "term": [*self.terms], "time": self.grid.tolist()}
        if crossed := model.cross_covariance_draws(self.grid):
            posterior["cross_covariance"] = np.stack([*crossed.values()], axis=2), ["pair", "time"]
            coords["pair"] = list(crossed)
        return from_dict(
            {"posterior": {name: values for name, (values, _) in posterior.items()}},
            coords=coords,
            dims={name: dims for name, (_, dims) in posterior.items()},
        )

    def plot_path(
        self,
        channels: Sequence[str] | None = None,
        level: float = 0.95,
        *,
        ax: Where = None,
        colors: Colors = None,
    ) -> Figure:
        """The mean of two channels in their plane, with draws and credible ellipses.

        Args:
            channels: The two channels; by default, the first two.
            level: The probability with which intervals and bands hold.
            ax: One Axes for each panel; by default, a new figure.
            colors: A list of colours, or a colour map.
        """
        check_share("level", level)
        names = self.channels[:2] if channels is None else channels
        if isinstance(names, str) or len(names) != 2 or names[0] == names[1]:
            raise OptionError(f"A path needs two different channels, not {names!r}.")
        for name in names:
            check_choice("channel", name, self.channels)
        draws = self._mean_draws(self._drawn_times)[:, :, list(map(self.channels.index, names))]
        estimable = self.model.problem.reach(names).estimable(self._drawn_times)
        return plots.plot_path(
            draws.reshape(-1, *draws.shape[2:]), estimable, names, level, ax, colors
        )

    def plot_mean(self, level: float = 0.95, *, ax: Where = None, colors: Colors = None) -> Figure:
        """Each channel's mean over time, at the average design row.

        Args:
            level: The probability with which intervals and bands hold.
            ax: One Axes for each panel; by default, a new figure.
            colors: A list of colours, or a colour map.
        """
        table = self._curves({"Mean": self._average_row}, self._drawn_times, level)
        return plots.plot_curves(table, self.design.data.time_name, level, ["Mean"], ax, colors)

    def plot_coefficients(
        self, level: float = 0.95, *, ax: Where = None, colors: Colors = None
    ) -> Figure:
        """Each term's curve in each channel, with its band.

        Args:
            level: The probability with which intervals and bands hold.
            ax: One Axes for each panel; by default, a new figure.
            colors: A list of colours, or a colour map.
        """
        table = self.coef(self._drawn_times, level)
        return plots.plot_curves(
            table, self.design.data.time_name, level, ["Intercept"], ax, colors
        )

    def plot_modes(
        self, n_components: int = 3, *, ax: Where = None, colors: Colors = None
    ) -> Figure:
        """The mean, plus and minus two standard deviations along the first eigenfunctions.

        Args:
            n_components: How many to draw.
            ax: One Axes for each panel; by default, a new figure.
            colors: A list of colours, or a colour map.
        """
        check_count("n_components", n_components)
        return self._plot_modes(slice(n_components), ax, colors)

    def _plot_modes(self, chosen: slice, ax: Where = None, colors: Colors = None) -> Figure:
        shifts = 2 * np.sqrt(self.eigenvalues)[:, None, None] * self.eigenfunctions
        titles = [f"PC{k + 1} ({share:.1%})" for k, share in enumerate(self._shares)]
        titled = dict(zip(titles[chosen], shifts[chosen], strict=True))
        time = self.design.data.time_name
        estimable = self.model.problem.reach(self.channels).estimable(self.grid)
        return plots.plot_modes(
            self.grid, estimable, self.mean, titled, self.channels, time, ax, colors
        )

    def plot_covariance(self, *, ax: Where = None, colors: Colors = None) -> Figure:
        """Each channel's covariance, and each pair's cross-covariance.

        Args:
            ax: One Axes for each panel; by default, a new figure.
            colors: A list of colours, or a colour map.
        """
        t = self._drawn_times
        estimable = np.ravel(
            [self.model.problem.reach([name]).estimable(t) for name in self.channels]
        )
        return plots.plot_covariance(
            t,
            claimed(self.covariance_at(t), estimable),
            self.channels,
            self.design.data.time_name,
            ax,
            colors,
        )

    def plot_traces(self, *, ax: Where = None, colors: Colors = None) -> Figure:
        """The chains of the mean and covariances halfway through the time, and of the noise.

        Args:
            ax: One Axes for each panel; by default, a new figure.
            colors: A list of colours, or a colour map.
        """
        t, names, traces = np.mean(self.model.problem.span, keepdims=True), self.channels[:4], {}
        mean = self.model.combination(self._average_row, t)
        covariance = self.model.covariance_draws(t)
        at = f"at {self.design.data.time_name} = {t[0]:g}"
        for d, name in enumerate(names):
            traces[f"Mean of {name} {at}"] = mean[:, :, d, 0]
            traces[f"Variance of {name} {at}"] = covariance[:, :, d, d]
            if self.model.problem.prior.noise_variance is None:
                traces[f"Noise SD of {name}"] = self.noise_sd_draws[:, :, d]
        if len(names) > 1:
            traces[f"Covariance of {names[0]} and {names[1]} {at}"] = covariance[:, :, 0, 1]
        return plots.plot_traces(traces, ax, colors)

    def _report_plots(self) -> list[Drawing]:
        """Every component is drawn, in as many figures as that takes."""
        drawings = {drawing.name: drawing for drawing in super()._report_plots()}
        modes = drawings.pop("modes")
        modes = modes._replace(caption=f"{modes.caption} {_SHARES}")
        step = max(_MODE_PANELS // (len(self.channels) if len(self.channels) > 2 else 1), 1)
        parts = [slice(k, k + step) for k in range(0, len(self.eigenvalues), step)]
        every = [modes._replace(draw=partial(self._plot_modes, part)) for part in parts]
        return [*every, *drawings.values()]

    @property
    def _answer(self) -> list[Section]:
        return export.answer(self)

    @property
    def _units(self) -> Units:
        return self.model.problem.units

    @property
    def _shares(self) -> np.ndarray:
        return self.eigenvalues / self._eigen[2]

    @property
    def _drawn_times(self) -> np.ndarray:
        return even_grid(*self.model.problem.span)

    def _tables(self) -> dict[str, pd.DataFrame]:
        return export.tables(self)

    def _method_sentences(self) -> list[str]:
        return export.describe(self)

    def _require_r(self) -> None:
        require_r()

    def _compare(self) -> Comparison:
        return compare_factors(self, self.seconds)

    def _sections(self) -> list[Section]:
        model, problem, schedule = self.model, self.model.problem, self.model.schedule
        count = " between participants, ".join(map(str, model.ranks)) + " within" * (
            len(model.ranks) > 1
        )
        how = "as asked" if self.selection is None else f"by {FOLDS}-fold held-out density"
        facts = {
            "Components": f"{count}, {how}",
            "Basis": str(problem.basis),
            "Prior": "fixed Gaussian" if problem.prior.rates is None else "learned smoothness",
            "Noise": "learned" if problem.prior.noise_variance is None else "given",
            "Units": f"{problem.units.count:,} participants, by {', '.join(self.group)}"
            + " (found by its name; group=False takes curves as independent)" * problem.units.found
            if self.group
            else "curves, taken as independent; give group= if a participant has several",
        }
        lower, upper = np.quantile(self.noise_sd_draws, [0.025, 0.975], axis=(0, 1))
        variances = np.diag(self.covariance).reshape(len(lower), -1).mean(axis=1)
        channels = {
            "channel": self.channels,
            "points": problem.sums.counts[0].sum(axis=1).astype(int),
            "curve_sd": np.sqrt(variances),
            "noise_sd": self.noise_sd_draws.mean(axis=(0, 1)),
            "noise_lower": lower,
            "noise_upper": upper,
        }
        components = {"component": self.scores.columns, "eigenvalue": self.eigenvalues}
        notes = ["Limits are 95% credible."]
        left = model.remainder_variance(self.grid).mean(axis=1) / variances
        kind = (
            "a level, a random walk and a stationary process, since units thin out"
            if problem.thins_out
            else "a further random curve in that channel"
        )
        notes += [
            f"{left[d]:.1%} of the curves' variance in {self.channels[d]} is smooth variation that "
            f"the factors leave. It is modelled as {kind}."
            for d in model.remainders
        ]
        sections = [
            Section("Model", facts, notes=list(filter(None, [export.caution(self)]))),
            Section("Channels", table=pd.DataFrame(channels), notes=notes),
            Section(
                "Components",
                table=pd.DataFrame(components | {"share": self._shares}),
                notes=[_SHARES],
            ),
        ]
        if self.selection is not None:
            sections.append(Section("Held-out prediction", table=self.selection))
        if "coefficients" in self._plots:
            table = self.coef()
            table["clear"] = (table["band_lower"] > 0) | (table["band_upper"] < 0)
            effects = table.groupby(["term", "channel"], sort=False, as_index=False).agg(
                average=("estimate", "mean"), share_of_times=("clear", "mean")
            )
            note = "share_of_times is the share of the grid at which the 95% band excludes zero."
            note += " Its errors come from deleting one unit at a time."
            sections.append(Section("Coefficients", table=effects, notes=[note]))
        draws = f"{schedule.chains} chains x {schedule.draws:,}, after {schedule.warmup:,} warm-up"
        verdict = complaint(self.diagnostics) or "The chains agree."
        facts = {"Draws": draws, "Seed": str(schedule.seed)}
        return [*sections, Section("Sampling", facts, self.diagnostics, [verdict])]
