"""The result of `fosr`, and the part of `fmm`'s that concerns the population."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from curvemix.compare import Comparison, require_r
from curvemix.data import Curves
from curvemix.design import Design
from curvemix.errors import FormulaError, OptionError, check_choice, check_share, unknown_name
from curvemix.models.regression import RegressionModel
from curvemix.models.regression.prediction import predict
from curvemix.numerics.bases import CyclicBasis, FourierBasis
from curvemix.numerics.binned import binned_moments, binned_products, time_bins
from curvemix.numerics.blocks import Block
from curvemix.numerics.estimate import Estimate, t_quantile
from curvemix.numerics.residuals import residual_blocks
from curvemix.plotting import regression as plots
from curvemix.report.sections import Section
from curvemix.results.base import Result
from curvemix.results.inference import CurveTest, average_table, curve_table, curve_test
from curvemix.results.timeline import Timeline

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Contrast = str | Mapping[str, float]

# A factor with more columns than this is tested by each level against the mean, not by pairs.
_MOST_PAIRED_COLUMNS = 7
_ERRORS = {
    "robust": "robust to any correlation within a {unit} ({count:,} independent units)",
    "gls": "GLS under an estimated covariance, robust within a {unit} ({count:,} independent units)",
    "independent": "all points taken as independent; too narrow if they are not",
    "model": "from the fitted covariance model",
    "bootstrap": "from resampling the {count:,} levels of {unit}",
}


class RegressionResult(Result):
    """Coefficient curves, with intervals, bands, tests, predictions and plots."""

    title = "Function-on-scalar regression"
    _plots: tuple[str, ...] = ("coefficients", "fitted", "residual_covariance", "r_squared")

    def __init__(self, model: RegressionModel, seconds: float) -> None:
        self.model, self.seconds = model, seconds
        periodic = isinstance(model.problem.spectrum.modes.parent, CyclicBasis | FourierBasis)
        self._timeline = Timeline.of(self.design.data, periodic)
        self._estimates: dict[bytes, Estimate] = {}

    @property
    def design(self) -> Design:
        return self.model.problem.design

    @property
    def terms(self) -> tuple[str, ...]:
        """The names of the coefficient curves."""
        return self.design.columns

    @property
    def grid(self) -> np.ndarray:
        """The times at which curves are reported by default."""
        return self._timeline.grid

    @property
    def noise_variance(self) -> float:
        """Variance of what the model leaves unexplained at a point."""
        return self.model.noise_variance

    @property
    def smoothing(self) -> pd.Series:
        """Each coefficient's smoothing parameter; it can be given back as `smoothing=`."""
        return pd.Series(self.model.smoothing, list(self.terms), name="smoothing")

    @property
    def edf(self) -> pd.Series:
        """Each coefficient's effective degrees of freedom."""
        return pd.Series(self.model.edf, list(self.terms), name="edf")

    def coef(self, grid: Any = None, level: float = 0.95) -> pd.DataFrame:
        """The coefficient curves, one row per term and time.

        `lower` and `upper` hold the truth at one time, and `band_lower` and `band_upper` hold a
        term's whole curve, each with probability `level`.
        """
        return curve_table(self._columns(), self._grid(grid), level)

    def contrast(self, contrast: Contrast, grid: Any = None, level: float = 0.95) -> pd.DataFrame:
        """A combination of coefficients, such as ``"group[T.b] - group[T.c]"``, as in `coef`."""
        return curve_table(self._combination(contrast), self._grid(grid), level)

    def at(self, values: Mapping[str, Any], versus: Mapping[str, Any] | None = None) -> Contrast:
        """The contrast for the mean curve at some covariate values, or its difference from others.

        Covariates that are not named are averaged over the fitted curves. Give the result to
        `contrast`, `test` or `average`: ``fit.contrast(fit.at({"group": "b"}, {"group": "a"}))``.
        """
        weights, name = self.design.encode_row(values), _describe(values)
        if versus is not None:
            weights, name = (
                weights - self.design.encode_row(versus),
                f"{name} vs {_describe(versus)}",
            )
        return _Named(name, zip(self.terms, weights.tolist(), strict=True))

    def test(self, term: Contrast, alpha: float = 0.05) -> CurveTest:
        """Test that a term, a coefficient or a contrast is zero at all times, and find where not.

        A factor is tested by all the differences between its levels together.
        """
        if not (isinstance(term, str) and term in self.design.terms):
            ((name, estimate),) = self._combination(term).items()
            return curve_test(name, [estimate], alpha)
        weights = np.eye(len(self.terms))[list(self.design.terms[term])]
        family = list(weights)
        if term in self.design.categorical and len(weights) > _MOST_PAIRED_COLUMNS:
            mean = weights.sum(axis=0) / (len(weights) + 1)
            family = [*(weights - mean), mean]
        elif term in self.design.categorical:
            family += [a - b for a, b in combinations(weights, 2)]
        return curve_test(term, [self._estimate(row) for row in family], alpha)

    def tests(self, alpha: float = 0.05) -> pd.DataFrame:
        """`test` for every term of the formula."""
        tests = [self.test(term, alpha) for term in self.design.terms]
        rows = [(test.term, test.statistic, test.p_value, test.where) for test in tests]
        return pd.DataFrame(rows, columns=["term", "max_t", "p_value", "significant"])

    def average(
        self,
        term: Contrast | None = None,
        window: Sequence[float] | None = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """The mean of a coefficient or contrast (by default, of each) over a window of time."""
        ends = (
            self.model.problem.times[[0, -1]]
            if window is None
            else self._timeline.read(window, "window")
        )
        if len(ends) != 2 or not ends[0] < ends[1]:
            raise OptionError(f"window must be (start, stop) with start < stop, not {window!r}.")
        estimates = self._columns() if term is None else self._select(term)
        return average_table(estimates, ends[0], ends[1], level)

    def predict(
        self, new: Any = None, random_effects: bool = True, level: float = 0.95
    ) -> pd.DataFrame:
        """The expected curves of `new`, one row per point, with pointwise intervals.

        `new` is `Curves`, or a table of covariates to predict on `grid`; by default, the curves
        that were fitted. In a mixed model a known participant gets their own curve, and a new one
        the population's, with an interval that spans participants. With no participant column, or
        `random_effects=False`, both curve and interval are the population's.
        """
        check_share("level", level)
        if new is None:
            new = self.design.data.subset(self.design.rows)
        elif not isinstance(new, Curves):
            new = Curves.from_covariates(new, self.grid)
        curve, t = new.points()
        self._timeline.check(t, "The new data")
        prediction = predict(self.model, new, random_effects)
        half = prediction.se * t_quantile(prediction.df, 1 - level)
        columns = {
            "t": t,
            "estimate": prediction.estimate,
            "se": prediction.se,
            "lower": prediction.estimate - half,
            "upper": prediction.estimate + half,
        }
        ids = {name: new.covariates[name].array.take(curve) for name in new.curve_columns}
        return pd.DataFrame((ids or {"curve": curve}) | columns)

    def fitted(self) -> Curves:
        """The fitted curves at the data's points; NaN for curves that were left out."""
        return self._as_curves(self._fitted())

    def residuals(self) -> Curves:
        """The data minus `fitted`."""
        return self._as_curves(self.design.data.flat(self._response) - self._fitted())

    def r_squared(self) -> pd.DataFrame:
        """The share of the variance between curves that `fitted` explains, over time.

        Irregular times are pooled into bins.
        """
        problem = self.model.problem
        n_points = problem.equations.n_points
        pooled = n_points < len(problem.times) * min(len(self.design.rows) / 2, 30)
        t, edges = time_bins(
            problem.times, max(min(n_points // 60, 100), 1) if pooled else len(problem.times)
        )
        mean_row = np.broadcast_to(problem.columns.x.mean(axis=0), problem.columns.x.shape)
        centred = residual_blocks(
            problem.blocks(), mean_row, problem.spectrum.modes, self.model.coefficients
        )
        mean, square = binned_moments(centred, edges)
        total = square - mean**2
        unexplained = binned_moments(self._residual_blocks(), edges)[1]
        share = 1 - unexplained / np.where(total > 1e-12 * square, total, np.nan)
        return pd.DataFrame({"t": t, "r_squared": share})

    def residual_covariance(self, bins: int = 60) -> pd.DataFrame:
        """The residuals' covariance between up to `bins` stretches of time, labelled by time."""
        problem = self.model.problem
        pairs = (self.design.counts.astype(float) ** 2).sum()
        t, edges = time_bins(problem.times, int(min(bins, max(np.sqrt(pairs / 5), 3))))
        return pd.DataFrame(binned_products(self._residual_blocks(), edges), t, t)

    def plot(self, kind: str = "coefficients", **options: Any) -> Figure:
        """Draw the coefficients, or another view of the fit: see the `plot_` methods."""
        check_choice("plot", kind, self._plots)
        return getattr(self, f"plot_{kind}")(**options)

    def plot_coefficients(
        self, terms: Contrast | Sequence[Contrast] | None = None, level: float = 0.95
    ) -> Figure:
        """Coefficients or contrasts with their bands; bars mark where a band excludes zero."""
        estimates = self._columns()
        if terms is not None:
            listed = [terms] if isinstance(terms, str | Mapping) else terms
            estimates = {k: v for term in listed for k, v in self._select(term).items()}
        table = curve_table(estimates, self.model.times, level)
        return plots.plot_coefficients(table, self.design.data.time_name, self._response, level)

    def plot_fitted(self, curves: Any = None) -> Figure:
        """Some curves (by default nine, evenly spread), each with its fitted curve."""
        rows = self.design.rows
        if curves is None:
            curves = rows[np.unique(np.linspace(0, len(rows) - 1, 9).astype(int))]
        data = self.design.data.subset(curves)
        grid = self.model.times
        fitted = self.predict(Curves.from_covariates(data.covariates, grid))
        return plots.plot_fitted(
            *data.points(),
            data.flat(self._response),
            grid,
            fitted["estimate"].to_numpy().reshape(len(data), -1),
            self.design.data.labels(curves) if not isinstance(curves, str) else data.labels(),
            (data.time_name, self._response),
        )

    def plot_residual_covariance(self) -> Figure:
        """The residuals' covariance surface."""
        surface = self.residual_covariance()
        return plots.plot_surfaces(
            surface.index.to_numpy(),
            {"Residual covariance": surface.to_numpy()},
            self.design.data.time_name,
        )

    def plot_r_squared(self) -> Figure:
        """R² over time."""
        table = self.r_squared()
        lines = {"R²": {"": table["r_squared"].to_numpy()}}
        return plots.plot_lines(table["t"].to_numpy(), lines, self.design.data.time_name)

    @property
    def _response(self) -> str:
        return self.design.responses[0]

    def _grid(self, grid: Any) -> np.ndarray:
        return self._timeline.read(grid)

    def _estimate(self, weights: np.ndarray) -> Estimate:
        key = weights.tobytes()
        if key not in self._estimates:
            self._estimates[key] = self.model.estimate(weights)
        return self._estimates[key]

    def _columns(self) -> dict[str, Estimate]:
        return dict(zip(self.terms, map(self._estimate, np.eye(len(self.terms))), strict=True))

    def _combination(self, contrast: Contrast) -> dict[str, Estimate]:
        if not isinstance(contrast, str | Mapping):
            raise FormulaError(unknown_name("term", contrast, self.terms))
        weights = self.design.contrast_vector(contrast)
        if not weights.any():
            raise FormulaError(f"The contrast {contrast!r} is zero. Name different coefficients.")
        name = contrast if isinstance(contrast, str) else getattr(contrast, "name", "contrast")
        return {name: self._estimate(weights)}

    def _select(self, term: Contrast) -> dict[str, Estimate]:
        """The columns of a formula term, or one contrast."""
        if isinstance(term, str) and term in self.design.terms:
            columns = self._columns()
            return {self.terms[i]: columns[self.terms[i]] for i in self.design.terms[term]}
        return self._combination(term)

    def _fitted(self) -> np.ndarray:
        data, rows = self.design.data, self.design.rows
        basis, coefficients = self.model.fitted_curves()
        every = np.full((len(data), basis.size), np.nan)
        every[rows] = coefficients
        return basis.at_points(every, *data.points())

    def _as_curves(self, values: np.ndarray) -> Curves:
        return self.design.data.with_values({self._response: values})

    def _residual_blocks(self, own_curves: bool = False) -> Iterator[Block]:
        basis, coefficients = self.model.fitted_curves(own_curves)
        return residual_blocks(self.model.problem.blocks(), coefficients, basis, np.eye(basis.size))

    def _model_facts(self) -> dict[str, str]:
        model = self.model
        chosen = np.isnan(model.problem.smoothing)
        smoothing = "by REML" if chosen.all() else "partly by REML" if chosen.any() else "fixed"
        return {
            "Basis": str(model.problem.spectrum.modes),
            "Smoothing": smoothing if model.smoothing.any() else "none",
            "Errors": _ERRORS[model.errors].format(unit=model.units.name, count=model.units.count),
            "Noise SD": f"{np.sqrt(self.noise_variance):.4g}",
        }

    def _sections(self) -> list[Section]:
        averages = self.average()[["term", "estimate", "se", "lower", "upper"]]
        return [
            Section("Model", self._model_facts()),
            Section(
                "Tests of no effect at any time",
                table=self.tests(),
                notes=["Significant stretches have a family-wise error rate of 5% for each term."],
            ),
            Section(
                "Coefficients averaged over time, with 95% intervals",
                table=averages.assign(edf=self.model.edf.round(1)),
            ),
        ]

    def _require_r(self) -> None:
        from curvemix.compare.regression import packages_for

        require_r(packages_for(self.model.mixed is not None))

    def _compare(self) -> Comparison:
        from curvemix.compare.regression import compare_regression

        return compare_regression(self.model, self.seconds)


class _Named(dict[str, float]):
    """Weights on coefficients, with a name for tables and plots."""

    def __init__(self, name: str, weights: Any) -> None:
        super().__init__(weights)
        self.name = name


def _describe(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items()) or "mean"
