"""Tables of estimates, intervals and bands."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import chdtri

from curvemix.data import Curves
from curvemix.errors import DataError, check_choice, check_share, first_few
from curvemix.factor.posterior import FactorModel
from curvemix.factor.prediction import predict_points
from curvemix.factor.results.arrays import FactorDraws
from curvemix.factor.results.means import jackknife_table, joint_root, with_skewed_band
from curvemix.inference.max_t import t_quantile
from curvemix.linalg.threads import one_thread_if_small
from curvemix.output.covariance import covariance_table
from curvemix.output.labels import point_table
from curvemix.terms.columns import Grouping, require_covariates


def draws_table(
    draws: np.ndarray, t: np.ndarray, level: float, held: np.ndarray | None = None, **labels: str
) -> pd.DataFrame:
    """Summarise (chain, draw, time) values. The band holds a share `level` of the whole curves.

    The limits are widened to any (2, time) that must be `held`, and the band in proportion.
    """
    draws = draws.reshape(-1, len(t))
    mean, sd = draws.mean(axis=0), draws.std(axis=0, ddof=1)
    lower, median, upper = np.quantile(draws, [(1 - level) / 2, 0.5, (1 + level) / 2], axis=0)
    # The band stretches each side of the interval, so that it follows a skewed posterior.
    reach = np.maximum((median - draws) / (median - lower), (draws - median) / (upper - median))
    stretch = max(np.quantile(reach.max(axis=1), level), 1)
    if held is not None:
        lower, upper = np.minimum(lower, held[0]), np.maximum(upper, held[1])
    columns = {"t": t, "estimate": mean, "se": sd, "lower": lower, "median": median, "upper": upper}
    columns["band_lower"] = median - stretch * (median - lower)
    columns["band_upper"] = median + stretch * (upper - median)
    return pd.DataFrame({**labels, **columns})


def _moment_tables(
    model: FactorModel, t: np.ndarray, source: str, level: float
) -> Iterator[pd.DataFrame]:
    """Each channel's variance, and then each pair's covariance at the same time."""
    problem, names = model.problem, model.problem.design.responses
    posterior, widened = (_moments(own, t, source) for own in (model, model.widened()))
    basis, count = problem.basis.evaluate(t), len(names)

    def estimated(part: str, a: int, b: int) -> np.ndarray:
        blocks = model.coefficient_covariance(part).reshape(count, -1, count, problem.basis.size)
        return np.asarray(np.vecdot(basis @ blocks[a, :, b], basis))

    pairs = [*((d, d) for d in range(count)), *combinations(range(count), 2)]
    for (a, b), plain, draws in zip(pairs, posterior, widened, strict=True):
        channels = list(dict.fromkeys([names[a], names[b]]))
        reach, estimate = problem.reach(channels), estimated(source, a, b)
        se, held = plain.std((0, 1), ddof=1), None
        if model.sampled is not None:
            # The curves that have stopped were drawn from the model, and so add nothing.
            units = reach.units(t).clip(2)
            error = np.interp(t, model.sampled.times, model.sampled.errors[source][a, b])
            error *= np.sqrt(problem.units.count / units)
            se, half = np.maximum(se, error), error * t_quantile(units - 1, 1 - level)
            held = estimate + np.array([-half, half])
            if a == b:
                # It is the variance of participants' means that is like a chi-squared.
                share = np.mean(1 / np.bincount(problem.units.codes))
                rest = share * estimated("within", a, a) if source == "between" else 0
                held = (_chi_squared_limits(estimate + rest, half, level) - rest).clip(0)
        quantity = "variance" if a == b else "cross_covariance"
        table = draws_table(draws, t, level, held, quantity=quantity, channel=", ".join(channels))
        table = reach.marked(table.assign(estimate=estimate, se=se))
        if a == b:
            table[["lower", "band_lower"]] = table[["lower", "band_lower"]].clip(lower=0)
        yield table


def _moments(model: FactorModel, t: np.ndarray, source: str) -> list[np.ndarray]:
    """(chain, draw, time) in the order of `_moment_tables`."""
    variances = np.moveaxis(model.variance_draws(t, source), 2, 0)
    return [*variances, *model.cross_covariance_draws(t, source).values()]


def _chi_squared_limits(variance: np.ndarray, half: np.ndarray, level: float) -> np.ndarray:
    """Satterthwaite's, for a variance whose symmetric interval would have this `half`-width."""
    df = 2 * (variance * t_quantile(np.inf, 1 - level) / half) ** 2
    return np.asarray(variance * df / chdtri(df, [[(1 - level) / 2], [(1 + level) / 2]]))


class FactorTables(FactorDraws):
    """The tables of a fit."""

    group: list[str]
    """The columns that identify participants; empty if the curves are independent."""

    @property
    def terms(self) -> tuple[str, ...]:
        """The names of the mean's coefficient curves."""
        return self.model.problem.design.columns

    def table(
        self, grid: ArrayLike | None = None, level: float = 0.95, source: str = "total"
    ) -> pd.DataFrame:
        """Each channel's mean and variance, and each pair's covariance at the same time.

        Variances are without noise. Their limits are the posterior's, widened as far as deleting
        one unit at a time shows to be needed. With participants, the mean's rows are those of
        `coef`. Where too few `units` reach a time, `estimable` is False and limits are infinite.

        Args:
            grid: The times; by default, the fit's `grid`.
            level: The probability with which intervals and bands hold.
            source: With participants, ``"between"`` or ``"within"``, which add up to the
                ``"total"``.
        """
        check_choice("source", source, self.model.levels)
        check_share("level", level)
        t, names = self._timeline.read(grid), self.channels
        if self.model.problem.has_participants:
            means = self._curves({"mean": self._average_row}, t, level)
            tables = [means.rename(columns={"term": "quantity"}).drop(columns="df")]
        else:
            mean, tables = self._mean_draws(t), []
            for d, name in enumerate(names):
                table = draws_table(mean[:, :, d], t, level, quantity="mean", channel=name)
                table = with_skewed_band(table, self.model, self._average_row, d)
                tables.append(self.model.problem.reach([name]).marked(table))
        return pd.concat(
            [*tables, *_moment_tables(self.model, t, source, level)], ignore_index=True
        )

    def coef(self, grid: ArrayLike | None = None, level: float = 0.95) -> pd.DataFrame:
        """The mean's coefficient curves, one row per term, channel and time.

        `lower` and `upper` are pointwise limits. `band_lower` and `band_upper` hold one term's
        whole curve in one channel. Errors come from deleting one participant at a time, or one
        curve if those are independent.

        Args:
            grid: The times; by default, the fit's `grid`.
            level: The probability with which intervals and bands hold.
        """
        weights = dict(zip(self.terms, np.eye(len(self.terms)), strict=True))
        return self._curves(weights, grid, level)

    def contrast(
        self,
        contrast: str | Mapping[str, float],
        grid: ArrayLike | None = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """A combination of coefficients, such as ``"group[T.b] - group[T.c]"``, as in `coef`.

        Args:
            contrast: A sum of coefficients in words, or a dict of their weights.
            grid: The times; by default, the fit's `grid`.
            level: The probability with which intervals and bands hold.
        """
        weights = self.model.problem.design.contrast_vector(contrast)
        name = contrast if isinstance(contrast, str) else "contrast"
        return self._curves({name: weights}, grid, level)

    def vcov(
        self, term: str | Mapping[str, float] | None = None, grid: ArrayLike | None = None
    ) -> pd.DataFrame:
        """The covariance of the rows of `coef`, between times and channels.

        Args:
            term: A coefficient or a contrast; by default, all of `coef`.
            grid: The times; by default, `grid`.
        """
        t, design = self._timeline.read(grid), self.model.problem.design
        rows = np.eye(len(self.terms)) if term is None else design.contrast_vector(term)[None]
        table = self.coef(t) if term is None else self.contrast(term, t)
        return covariance_table(table, partial(joint_root, self.model, rows, t))

    @one_thread_if_small
    def predict(
        self,
        new: Curves | None = None,
        grid: ArrayLike | None = None,
        level: float = 0.95,
        noise: bool = False,
        remainder: bool = True,
    ) -> pd.DataFrame:
        """Every channel of the curves `new`, by default those fitted, from their observed values.

        There is one row per channel and point, observed or not, or per time of `grid`. A channel
        that is NaN or absent is predicted from the others. With `group`, a participant's curves
        in `new` inform each other. Intervals are Student's, on the curves that reach each time, and
        are for the smooth curve, or with `noise` for a new observation.

        If the factors leave smooth variation in a channel, which the summary reports, it is
        predicted too, and channels borrow from each other only as far as cross-validation supports.

        Args:
            new: The curves; by default, those fitted.
            grid: The times; by default, each curve's own.
            level: The probability with which intervals and bands hold.
            noise: Give limits for new observations, and not for the smooth curve.
            remainder: False takes smooth variation that the factors leave for white noise.
        """
        check_share("level", level)
        problem, design = self.model.problem, self.model.problem.design
        data = design.data if new is None else new
        rows, sums = design.rows, problem.sums
        if new is not None:
            x, rows = design.encode(new), np.arange(len(new))
            if new.variables and not {*new.variables, *new.covariates} & set(self.channels):
                raise DataError(
                    f"The new curves hold {first_few(map(repr, new.variables))}, and none of the "
                    f"channels {first_few(map(repr, self.channels))}. Rename them."
                )
            self._timeline.check(np.array(new.domain), "new")
            # Participants that the user never named need not be named for new curves either.
            unnamed = problem.units.found and problem.units.name not in new.covariates
            groups = None
            if len(self.model.ranks) > 1 and not unnamed:
                require_covariates(new, self.group)
                groups = Grouping.of(new, self.group, rows).codes
            sums = problem.sums_of(new, x, groups)
        curve, t = data.points()
        if grid is not None:
            times = self._timeline.read(grid)
            curve, t = np.repeat(np.arange(len(data)), len(times)), np.tile(times, len(data))
        used = np.isin(curve, rows)
        estimate, se = np.full((2, len(self.channels), len(t)), np.nan)
        position = np.searchsorted(rows, curve[used])
        estimate[:, used], se[:, used], white = predict_points(
            self.model, sums, position, t[used], remainder
        )
        # Files that did not count their units had normal limits.
        df, tail = len(design.rows) - len(self.terms) if problem.ends else np.inf, (1 - level) / 2
        local = [
            problem.reach([] if d in self.model.steady else [name]).critical(df, t, tail)
            for d, name in enumerate(self.channels)
        ]
        half = np.hypot(se * local, noise * white * t_quantile(df, 1 - level)).ravel()
        estimate, se = estimate.ravel(), np.hypot(se, noise * white).ravel()
        curve = np.tile(curve, len(self.channels))
        columns = {"channel": np.repeat(self.channels, len(t)), "t": np.tile(t, len(self.channels))}
        columns |= {"estimate": estimate, "se": se}
        columns |= {"lower": estimate - half, "upper": estimate + half}
        return point_table(data, curve, columns)

    @one_thread_if_small
    def _curves(
        self, weights: Mapping[str, np.ndarray], grid: ArrayLike | None, level: float
    ) -> pd.DataFrame:
        check_share("level", level)
        t, tables = self._timeline.read(grid), []
        for term, row in weights.items():
            for d, name in enumerate(self.channels):
                columns = jackknife_table(self.model, row, d, t, level)
                table = pd.DataFrame({"term": term, "channel": name, **columns})
                table = with_skewed_band(table, self.model, row, d)
                tables.append(self.model.problem.reach([name]).marked(table))
        return pd.concat(tables, ignore_index=True)
