"""The result of `sofr`."""

from __future__ import annotations

from functools import cached_property, partial
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from curvemix.bridge import Comparison, require_r
from curvemix.data import Curves
from curvemix.errors import FormulaError, OptionError, check_choice, check_share, unknown_name
from curvemix.inference.infer import Errors, Inference, with_intervals
from curvemix.linalg.batched import matrix_roots
from curvemix.linalg.grids import even_grid
from curvemix.linalg.threads import one_thread_if_small
from curvemix.output.covariance import covariance_table
from curvemix.output.labels import curve_index, point_table
from curvemix.output.result import Result
from curvemix.output.sections import Section
from curvemix.output.timeline import Timeline
from curvemix.regression.results.curve_test import CurveTest, Stretches, checked_draws
from curvemix.scalar import plots, words
from curvemix.scalar.accuracy import held_out, measures
from curvemix.scalar.in_r import PACKAGES, compare_scalar
from curvemix.scalar.model import ScalarModel
from curvemix.scalar.testing import test_term
from curvemix.terms import Design, Units
from curvemix.terms.integral_request import observed_times
from curvemix.terms.integrals import FEW_DIRECTIONS
from curvemix.terms.surfaces import Surface

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from curvemix.output.pictures import Drawing
    from curvemix.plotting.style import Colors, Where

Scale = Literal["link", "response"]
_POINTWISE = "estimate", "se", "lower", "upper"
_EVIDENCE = "df", "p_value", "estimable"


class ScalarTest(CurveTest):
    """The test of a term that has no curve, and so no place."""

    @property
    def where(self) -> str:
        return "yes" if self.p_value <= self.alpha else "no"


class ScalarResult(Result):
    """Coefficient curves and numbers, with intervals, tests, predictions and their accuracy."""

    title = "Scalar-on-function regression"
    _plots = ("coefficients", "predictions")

    def __init__(self, model: ScalarModel, seconds: float) -> None:
        self.model, self.seconds = model, seconds
        self._tests: dict[float, list[CurveTest]] = {}

    @property
    def design(self) -> Design:
        return self.model.design

    @property
    def terms(self) -> tuple[str, ...]:
        """The names of the coefficient curves."""
        return tuple(own.name for own in self.design.surfaces if own.kind != "s")

    @property
    def edf(self) -> pd.Series:
        """The effective degrees of freedom of each coefficient curve and ``s()`` term."""
        names = [own.name for own in self.design.surfaces]
        return pd.Series(self.model.fit.edf, names, name="edf")

    @one_thread_if_small
    def coef(self, grid: ArrayLike | None = None, level: float = 0.95) -> pd.DataFrame:
        """The coefficient curves on the link scale, with the columns of `fosr`'s.

        They are the part of each curve that its predictor identifies: see `identified`.

        Args:
            grid: The times; by default, each predictor's own.
            level: The probability with which intervals and bands hold.
        """
        return pd.concat([self._curve(s, grid, level) for s in self._curves], ignore_index=True)

    def smooth(self, term: str, grid: ArrayLike | None = None, level: float = 0.95) -> pd.DataFrame:
        """The centred effect of an ``s()`` term, as in `coef`; `t` holds the covariate's values.

        Args:
            term: As the formula has it, such as ``"s(age)"``.
            grid: The covariate's values; by default, evenly spread over its range.
            level: As in `coef`.
        """
        smooth = [own for own in self.design.surfaces if own.kind == "s"]
        found = [own for own in smooth if own.term == self.design.terms.find(term)]
        if not found:
            raise OptionError(unknown_name("s() term", term, {own.term for own in smooth}))
        return pd.concat([self._curve(own, grid, level) for own in found], ignore_index=True)

    def vcov(self, term: str | None = None, grid: ArrayLike | None = None) -> pd.DataFrame:
        """The covariance of the rows of `coef`, with the squares of their `se` on its diagonal.

        Args:
            term: One of `terms`; by default, all.
            grid: The times; by default, each predictor's own.
        """
        if term is not None:
            check_choice("term", term, self.terms)
        fit, transform = self.model.fit, self.model.modes.transform
        curves = [own for own in self._curves if term in (None, own.name)]
        table = pd.concat([self._curve(own, grid, 0.95) for own in curves])
        rows = np.vstack([s.functions(self._times(s, grid)) @ transform[s.columns] for s in curves])
        found, root = self._infer(rows, 0.95), matrix_roots(fit.light.covariance)
        bias = found.estimate - found.light
        return covariance_table(table, lambda: rows @ fit.light.loadings @ root.T, bias)

    @one_thread_if_small
    def scalar_coef(self, level: float = 0.95, scale: Scale = "link") -> pd.DataFrame:
        """The coefficients of the intercept and the ordinary covariates.

        Args:
            level: The probability with which each interval holds.
            scale: For binary outcomes and counts, ``"response"`` gives odds and rate ratios.
        """
        check_choice("scale", scale, ("link", "response"))
        plain = self.design.plain
        values = self._infer(self.model.modes.transform[plain], level, exact=True)._asdict()
        table = pd.DataFrame({name: values[name] for name in (*_POINTWISE, *_EVIDENCE)})
        table.insert(0, "term", np.array(self.design.columns)[plain])
        if scale == "response" and not self.model.outcome.family.gaussian:
            limits = ["estimate", "lower", "upper"]
            with np.errstate(over="ignore"):
                table[limits] = np.exp(table[limits])
            table = table.rename(columns={"se": "link_se"})
        return table

    def identified(self, term: str, grid: ArrayLike | None = None) -> pd.DataFrame:
        """Orthonormal functions, one to a column, that span what a predictor identifies.

        The coefficient that is estimated is the true one's projection on these.

        Args:
            term: The predictor's name.
            grid: The times, which label the rows; by default, the predictor's own.
        """
        integrals = self.model.given.integrals
        if term not in integrals:
            raise OptionError(unknown_name("curve predictor", term, integrals))
        t = Timeline(self._own_times[term]).read(grid)
        return pd.DataFrame(integrals[term].functions.evaluate(t), pd.Index(t, name="t"))

    @one_thread_if_small
    def test(self, term: str, alpha: float = 0.05, *, draws: int | None = None) -> CurveTest:
        """Test that a term has no effect, given the others.

        A curve's `intervals` are where its band excludes zero. Its one window is the whole range.

        Args:
            term: A term of the formula. A main effect is averaged over what it interacts with.
            alpha: The level at which `windows` and `intervals` are found.
            draws: How many bootstrap draws to use; by default 2,048, or more for a small `alpha`.
        """
        if (name := self.design.terms.find(term)) is None:
            raise FormulaError(unknown_name("term", term, self.design.terms))
        p_value, rotated = test_term(self.model, name, checked_draws(alpha, draws))
        curves = [own for own in self.design.surfaces if own.term == name and own.kind != "s"]
        found = [(*curves[0].domain, p_value)] if curves and p_value <= alpha else []
        windows = pd.DataFrame(np.reshape(found, (-1, 3)), columns=["start", "end", "p_value"])
        bands = partial(self._exclusions, name, alpha, p_value <= alpha)
        return (CurveTest if curves else ScalarTest)(name, p_value, windows, alpha, rotated, bands)

    def tests(self, alpha: float = 0.05) -> pd.DataFrame:
        """`test` for every term but the intercept.

        Args:
            alpha: The chance of a false finding.
        """
        rows = [(t.term, t.statistic, t.p_value, t.where) for t in self._term_tests(alpha)]
        return pd.DataFrame(rows, columns=["term", "max_t", "p_value", "significant"])

    @one_thread_if_small
    def predict(
        self, new: Curves | None = None, level: float = 0.95, noise: bool = False
    ) -> pd.DataFrame:
        """The expected outcome of each curve, with an interval.

        Binary and count predictions are probabilities and means, with their `link` and its error.

        Args:
            new: Curves with the model's predictors; by default, those that were fitted.
            level: The probability with which each interval holds.
            noise: For a Gaussian outcome, whether the interval is to hold the outcome itself.
        """
        model, family = self.model, self.model.outcome.family
        if noise and not family.gaussian:
            raise OptionError("noise=True is for a Gaussian outcome. Leave it out.")
        if new is None:
            new, curve = self.design.data, self.design.rows
            rows, offset, fill = model.modes.x, model.outcome.offset, model.fitted_fill
        else:
            model.check_times(new)
            (rows, offset), curve = model.encode(new), np.arange(len(new))
            fill = model.fill_variance(new)
        found, light = self._infer(rows, level), model.fit.light
        variance, df = found.light_se**2 + (0 if fill is None else fill), found.df
        if noise:
            added, doubt = model.noise()
            variance += added
            df = np.full(len(rows), min(light.residual_df, model.units.count - 1.0))
            if doubt:
                df = np.clip(2 * variance**2 / doubt, 1, df)  # Satterthwaite
        errors = Errors(variance, df, found.estimable)
        found = with_intervals(found.estimate, found.light, errors, level)
        columns = {name: getattr(found, name) + offset * (name != "se") for name in _POINTWISE}
        if not family.gaussian:
            link = {"link": columns["estimate"], "link_se": columns.pop("se")}
            columns = {name: family.inverse_link(own) for name, own in columns.items()} | link
        return point_table(new, curve, columns | {"estimable": found.estimable})

    def fitted(self) -> pd.Series:
        """The expected outcome of each curve used; for successes out of trials, their number."""
        outcome, link = self.model.outcome, self.model.modes.x @ self.model.fit.coefficients
        mean = outcome.family.inverse_link(link + outcome.offset) * outcome.trials
        return pd.Series(mean, curve_index(self.design.data)[self.design.rows], name="fitted")

    def residuals(self) -> pd.Series:
        """The outcome minus `fitted`."""
        return (self.model.outcome.y - self.fitted()).rename("residual")

    @one_thread_if_small
    def accuracy(self) -> pd.Series:
        """How well the outcomes of unseen units are predicted, by ten-fold cross-validation.

        RMSE and R² for a Gaussian outcome, AUC and log loss for a binomial one, and the mean
        deviance and the share of it explained for counts. Each unit counts equally.
        """
        return pd.Series(measures(self.model, self._held_out), name="held out")

    def plot_coefficients(
        self, level: float = 0.95, ax: Where = None, colors: Colors = None
    ) -> Figure:
        """Each coefficient curve and ``s()`` term, with its bands.

        Args:
            level: The probability with which intervals and bands hold.
            ax: One Axes for each panel; by default, a new figure.
            colors: For the estimate, and for the bars beneath significant stretches.
        """
        return plots.plot_coefficients(self, level, ax, colors)

    def plot_predictions(self, ax: Where = None, colors: Colors = None) -> Figure:
        """The outcomes against their held-out predictions.

        Args:
            ax: An Axes; by default, a new figure.
            colors: For the curves' points, and for their means.
        """
        return plots.plot_predictions(self.model, self._held_out, ax, colors)

    @property
    def _curves(self) -> list[Surface]:
        if not self.terms:
            raise FormulaError("No predictor is a curve, so no coefficient is. Use scalar_coef().")
        return [own for own in self.design.surfaces if own.kind != "s"]

    @cached_property
    @one_thread_if_small
    def _held_out(self) -> np.ndarray:
        return held_out(self.model)

    def _infer(self, rows: np.ndarray, level: float, exact: bool = False) -> Inference:
        check_share("level", level)
        return self.model.fit.light.infer(rows, self.model.fit.coefficients, level, exact)

    def _banded(
        self, surface: Surface, rows: np.ndarray, t: np.ndarray, level: float
    ) -> tuple[Inference, np.ndarray, np.ndarray]:
        """A function whose coefficients are `rows` of the modes', and its band's edges, at `t`."""
        fit, path, at = self.model.fit, even_grid(*surface.domain), surface.functions(t) @ rows
        values = self._infer(at, level)
        levels = fit.light.band_levels(surface.functions(path) @ rows, 1 - level)
        edges = [own.edges(at, level) for own in fit.rivals]
        edges.append(values.band(np.interp(t, path, levels)))
        return values, np.min(edges, axis=(0, 1)), np.max(edges, axis=(0, 1))

    def _times(self, surface: Surface, grid: ArrayLike | None = None) -> np.ndarray:
        integral = self.model.given.integral(surface)
        own = self._own_times[integral.variable] if integral else even_grid(*surface.domain)
        return Timeline(own).read(grid)

    @cached_property
    def _own_times(self) -> dict[str, np.ndarray]:
        data, rows = self.design.data, self.design.rows
        return {name: observed_times(data, name, rows) for name in self.model.given.integrals}

    def _curve(self, surface: Surface, grid: ArrayLike | None, level: float) -> pd.DataFrame:
        t, rows = self._times(surface, grid), self.model.modes.transform[surface.columns]
        values, *edges = self._banded(surface, rows, t, level)
        columns = {"term": surface.name, "t": t} | {n: getattr(values, n) for n in _POINTWISE}
        columns["band_lower"], columns["band_upper"] = edges
        return pd.DataFrame(columns | {name: getattr(values, name) for name in _EVIDENCE})

    def _exclusions(self, term: str, alpha: float, wanted: bool) -> tuple[Stretches, float]:
        """Where the band of any of a term's differences excludes zero, and their largest |t|."""
        effects = self.design.differences(term)
        surface = next((own for own in self.design.surfaces if own.term == term), None)
        if surface is None:
            values = self._infer(effects @ self.model.modes.transform, 1 - alpha, exact=True)
            return [], float(np.abs(values.light / values.light_se).max())
        # Each row of the differences belongs to one of the surface's functions.
        own = np.array([s.columns for s in self.design.surfaces if s.term == term])
        function = np.abs(effects[:, own]).sum(axis=1).argmax(axis=1)
        curves = effects[np.argsort(function, kind="stable")].reshape(
            own.shape[1], -1, effects.shape[1]
        )
        t, excluded, largest = self._times(surface), np.zeros(1, bool), 0.0
        for rows in curves.swapaxes(0, 1) @ self.model.modes.transform:
            values, lower, upper = self._banded(surface, rows, t, 1 - alpha / curves.shape[1])
            excluded = excluded | (lower > 0) | (upper < 0)
            largest = max(largest, float(np.abs(values.light / values.light_se).max()))
        # A few directions spread an effect over times that may have none.
        excluded &= wanted and surface.kind != "s" and len(surface.columns) >= FEW_DIRECTIONS
        edges = np.flatnonzero(np.diff(excluded, prepend=False, append=False)).reshape(-1, 2)
        return [(float(t[first]), float(t[after - 1])) for first, after in edges], largest

    def _term_tests(self, alpha: float) -> list[CurveTest]:
        check_share("alpha", alpha)
        if alpha not in self._tests:
            terms = [term for term in self.design.terms if term != "Intercept"]
            self._tests[alpha] = [self.test(term, alpha) for term in terms]
        return self._tests[alpha]

    def _curves_read(self) -> tuple[Curves, set[str]]:
        data, names = super()._curves_read()
        return data, {*names, self.model.given.outcome, *self.model.given._read}

    def _tables(self) -> dict[str, pd.DataFrame]:
        stretches = [(t.term, *ends) for t in self._term_tests(0.05) for ends in t.intervals]
        outcome = self.model.outcome
        tables = {"coefficients": self.coef()} if self.terms else {}
        tables |= {
            "scalar_coefficients": self.scalar_coef(),
            "tests": self.tests().drop(columns="significant"),
            "significant": pd.DataFrame(stretches, columns=["term", "start", "stop"]),
            "accuracy": self.accuracy().rename_axis("measure").reset_index(name="held_out"),
            "predictions": self.predict().assign(
                observed=outcome.y / outcome.trials, held_out=self._held_out
            ),
        }
        if smooth := dict.fromkeys(own.term for own in self.design.surfaces if own.kind == "s"):
            tables["smooths"] = pd.concat(map(self.smooth, smooth), ignore_index=True)
        return tables

    def _data_section(self) -> Section:
        section = super()._data_section()
        unread = () if self.terms else ("Observed points", "Time")
        return Section("Data", {k: v for k, v in section.facts.items() if k not in unread})

    def _sections(self) -> list[Section]:
        return words.sections(self)

    def _method_sentences(self) -> list[str]:
        return words.method_sentences(self.model)

    @property
    def _answer(self) -> list[Section]:
        return words.answer(self)

    @property
    def _units(self) -> Units:
        return self.model.units

    def _report_plots(self) -> list[Drawing]:
        return plots.drawings(self)

    def _require_r(self) -> None:
        require_r(PACKAGES)

    def _compare(self) -> Comparison:
        return compare_scalar(self.model, self.seconds)
