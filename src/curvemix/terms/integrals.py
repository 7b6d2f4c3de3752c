"""``ff(x)``: the integral of a predictor curve against each of a few functions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from curvemix.data import Curves
from curvemix.errors import DataError, FitWarning, FormulaError, unknown_name, warn
from curvemix.linalg.bases import Basis, Hats, SplineBasis, Subspace
from curvemix.linalg.batched import placed
from curvemix.linalg.grids import even_grid, evenly_chosen, trapezoid_weights
from curvemix.linalg.knots import subdivided
from curvemix.terms.columns import Column, name_curves
from curvemix.terms.gaps import Gaps, at_knots, choose_knots, joined
from curvemix.terms.integral_request import Request, fine_size, known_window
from curvemix.terms.smooths import CURVES_PER_FUNCTION, MOST_FUNCTIONS

# An ff() term starts without the directions that together hold this share of the variation. With
# them, the bands of smooth predictors were 25 times as wide.
_FAINT = 0.001
# A direction with this share of the largest variance holds only the rounding of a file's digits.
ROUNDED_AWAY = 1e-8
# With fewer, Scheipl and Greven (2016) found that the surface depends on the constraint chosen.
FEW_DIRECTIONS = 4
# A surface over lags costs a pass over the curves for each pair of its functions.
_LAG_FUNCTIONS, _KERNEL_FUNCTIONS = 6, 12
# Curves enough to find the directions in which a lagged predictor varies.
_SAMPLE = 300
# Enough for BLAS, and few beside the lags of a long curve.
_TIMES_AT_ONCE = 48
# With 200 curves, bands failed when a tenth of the variation was unrecorded. Ten times as many
# curves would show a third of that.
_MOST_UNRECORDED = 0.02

FILLED = "Gaps in {} were filled by their best linear predictions (Yao et al. 2005)."
COARSE = (
    "{0!r} is recorded at only {1} times, and changes much between them, where the response is "
    "recorded. No curve shows what it does there, so the surface of {2} has no intervals, and its "
    "estimate may be too flat or misshapen. Its test and predictions hold. For the effect of {0!r} "
    "as recorded, resample the curves to its times."
)


@dataclass(frozen=True, eq=False)
class Integral:
    """The columns of the integral of x(s) f(s), or with lags of x(t - u) f(u), for functions f."""

    variable: str
    nodes: np.ndarray
    """The times at which it is read."""
    mean: np.ndarray
    lag: tuple[float, float] | None
    functions: Subspace
    """Orthonormal over the times, or over the lags."""
    gaps: Gaps | None = None
    """None if the fitted curves had none."""
    zero_outside: bool = False
    """Whether the user has declared the predictor zero before and after its record."""
    coarse: bool = False
    """Whether it changes much between its times, where the response is recorded."""

    @classmethod
    def learn(
        cls,
        term: Request,
        data: Curves,
        rows: np.ndarray,
        covariates: Mapping[str, Column],
        curves: Sequence[str],
        constant: bool,
    ) -> Integral:
        """With as many splines as the term asks for, or as the curves `rows` usually afford."""
        nodes, lag = term.nodes, term.lag
        most = min(MOST_FUNCTIONS, len(rows) // CURVES_PER_FUNCTION)
        unread = cls(term.variable, nodes, np.zeros(len(nodes)), lag, _orthonormal(term, 4))
        whole = replace(unread, zero_outside=term.zero_outside)
        whole = whole.read(data, rows, nodes, covariates, curves)
        sample = evenly_chosen(rows, _SAMPLE)
        if lag:
            usual = _KERNEL_FUNCTIONS if constant else _LAG_FUNCTIONS
            # Brief events resolve a sharp kernel, which too few splines would blur.
            memory = _memory(whole, data.select(term.variable).subset(sample))
            wanted = int(np.clip(np.ptp(lag) / memory, usual, 2 * usual))
            most = wanted if constant else min(most, wanted)
        size = term.size or max(min(most, term.distinct), 4)
        whole = whole.with_splines(term, size, data, rows, _FAINT)
        if coarse := _unrecorded(term, whole, data, sample) > _MOST_UNRECORDED:
            warn(COARSE.format(term.variable, len(nodes), term.name), FitWarning)
        return replace(whole, coarse=coarse)

    def with_splines(
        self, term: Request, size: int, data: Curves, rows: np.ndarray, faint: float = 0
    ) -> Integral:
        """With the combinations of `size` splines that the curves `rows` can tell apart."""
        whole = replace(self, functions=(every := _orthonormal(term, size)))
        if self.lag:
            at, values = self.computed_at(data), self.stacked(data, evenly_chosen(rows, _SAMPLE))
            columns = np.moveaxis(whole.over_lags(values, at[term.knows(at)]), 0, -1)
        else:
            columns = whole.scalars(data, rows)
        kept = every.matrix @ identified(term.variable, columns, faint=faint)
        return replace(self, functions=Subspace(every.parent, kept, str(every.parent)))

    def read(
        self,
        data: Curves,
        rows: np.ndarray,
        times: np.ndarray,
        covariates: Mapping[str, Column],
        curves: Sequence[str],
    ) -> Integral:
        """With the mean of the curves `rows`, and a model for any gaps among their `times`.

        The `covariates` and `curves` are the model's predictors.
        """
        total = np.sum([values.sum(axis=0) for _, values in self.filled(data, rows)], axis=0)
        whole = replace(self, mean=total / len(rows))
        if data.grid is not None and data.observed_counts(self.variable)[rows].min() == len(times):
            return whole
        knots = choose_knots(times, data.grid is not None)
        deviations = whole.at_knots(data, rows, knots)
        if np.count_nonzero(~np.isnan(deviations), axis=1).max() < 2:
            raise DataError(
                f"No curve has values of {self.variable!r} at two distinct times, so nothing shows "
                "how it runs. Make it a covariate, or check that curve= names no column that "
                "varies along a curve."
            )
        lost = np.isnan(deviations)
        if (lost == lost.all(axis=0)).all():
            return whole
        others = [name for name in curves if name != self.variable]
        return replace(whole, gaps=Gaps.learn(knots, deviations, data, rows, covariates, others))

    def warn_if_few(self) -> None:
        if (size := self.functions.size) < FEW_DIRECTIONS:
            warn(
                f"The curves of {self.variable!r} vary in only {size} of their directions, so the "
                "data identify little of their effect. The estimate and its band are for the part "
                "that they do identify: trust the test and the predictions, and not the shape.",
                FitWarning,
            )

    def at_knots(self, data: Curves, rows: np.ndarray, knots: np.ndarray) -> np.ndarray:
        """(curve, knot) deviations from the mean; NaN in gaps."""
        deviations = np.empty((len(rows), len(knots)))
        for part, t, (values,) in data.blocks(self.variable, rows):
            deviations[part] = at_knots(knots, t, values - np.interp(t, self.nodes, self.mean))
        return deviations

    @property
    def domain(self) -> tuple[float, float]:
        return self.lag or (float(self.nodes[0]), float(self.nodes[-1]))

    @property
    def predicted(self) -> bool:
        """Whether best linear predictions fill its gaps."""
        return self.gaps is not None

    @property
    def window(self) -> tuple[float, float]:
        return known_window(self.nodes, self.lag, self.zero_outside)

    def scalars(self, data: Curves, rows: np.ndarray) -> np.ndarray:
        """(curve, function) integrals. With lags they vary along a curve, and count as 1 here."""
        values = np.ones((len(rows), self.functions.size))
        if not self.lag:
            weights = trapezoid_weights(self.nodes)[:, None] * self.functions.evaluate(self.nodes)
            for part, filled in self.filled(data, rows):
                values[part] = filled @ weights
        return values

    def flat(self, data: Curves) -> np.ndarray:
        """(function, point) integrals over the lags, at all of the data's points."""
        rows, at = np.flatnonzero(data.observed_counts(self.variable)), self.computed_at(data)
        filled = np.full((len(data), len(self.nodes)), np.nan)
        filled[rows] = self.stacked(data, rows)
        values = self.over_lags(filled, at)
        if data.grid is not None:
            return values.reshape(len(values), -1)
        (curve, t), (first, last) = data.points(), self.window
        values = np.array([Hats(at).at_points(np.nan_to_num(own), curve, t) for own in values])
        return np.where((t < first) | (t > last) | np.isnan(filled[curve, 0]), np.nan, values)

    def over_lags(self, filled: np.ndarray, t: np.ndarray) -> np.ndarray:
        """(function, curve, time) integrals of (curve, node) values; NaN outside the `window`."""
        values = np.empty((self.functions.size, len(filled), len(t)))
        first, last = (
            np.searchsorted(t, self.window[0]),
            np.searchsorted(t, self.window[1], "right"),
        )
        values[..., :first] = values[..., last:] = np.nan
        # A stretch of times reaches only some of the nodes.
        for start in range(first, last, _TIMES_AT_ONCE):
            part = slice(start, min(start + _TIMES_AT_ONCE, last))
            nodes, weights = self._weights(t[part])
            np.matmul(filled[:, nodes], weights, out=values[..., part])
        return values

    def computed_at(self, data: Curves) -> np.ndarray:
        """The times of the integrals over lags. Points between them are interpolated."""
        if data.grid is not None:
            return data.grid
        even = np.linspace(*data.domain, fine_size(data))
        return np.unique([*self.nodes, *even, *np.clip(self.window, *data.domain)])

    @cached_property
    def midpoints(self) -> np.ndarray:
        """Midpoints of cells that are short beside the predictor's steps and the splines."""
        assert self.lag
        steps = np.ptp(self.lag) * len(self.nodes) / np.ptp(self.nodes)
        cells = 4 * int(max(steps, 4 * self.functions.parent.size))
        return self.lag[0] + np.ptp(self.lag) * (np.arange(cells) + 0.5) / cells

    def _weights(self, t: np.ndarray) -> tuple[slice, np.ndarray]:
        """The nodes that these times reach, and their (function, node, time) weights."""
        lags = self.midpoints
        s = t - lags[:, None]
        places, shares = Hats(self.nodes).local(s)
        shares *= ((s >= self.nodes[0]) & (s <= self.nodes[-1]))[..., None] * (lags[1] - lags[0])
        first, after = int(places.min()), int(places.max()) + 1
        cells = ((places - first) * len(t) + np.arange(len(t))[:, None]).reshape(len(lags), -1)
        by_lag = placed(shares.reshape(len(lags), -1), cells, (after - first) * len(t))
        weights = np.ascontiguousarray((by_lag @ self.functions.evaluate(lags)).T)
        return slice(first, after), weights.reshape(len(weights), -1, len(t))

    def stacked(self, data: Curves, rows: np.ndarray) -> np.ndarray:
        """(curve, node) values."""
        values = np.empty((len(rows), len(self.nodes)))
        for part, own in self.filled(data, rows):
            values[part] = own
        return values

    def filled(
        self, data: Curves, rows: np.ndarray
    ) -> Iterator[tuple[slice | np.ndarray, np.ndarray]]:
        """Blocks of (curve, node) values."""
        if self.variable not in data.variables:
            raise DataError(
                unknown_name("variable of the new curves", self.variable, data.variables)
            )
        nodes, gaps = self.nodes, self.gaps
        for part, t, (values,) in data.blocks(self.variable, rows):
            seen = ~np.isnan(values)
            if t.ndim == 1 and np.array_equal(t[columns := seen.all(axis=0)], nodes):
                yield part, values if columns.all() else values[:, columns]
                continue
            if not seen.any(axis=1).all():
                empty = name_curves(data, rows[part][~seen.any(axis=1)])
                raise DataError(f"{self.variable!r} has no values in {empty}. Leave those out.")
            deviations = values - np.interp(t, nodes, self.mean)
            if gaps is not None:
                known = at_knots(gaps.knots, t, deviations)
                predicted = gaps.predicted(gaps.covariates(data, rows[part]), known)
                if np.array_equal(gaps.knots, nodes) and data.grid is not None:
                    yield part, self.mean + predicted
                    continue
                t = np.hstack([np.broadcast_to(t, values.shape), gaps.knots + 0 * predicted])
                deviations = np.hstack([deviations, np.where(np.isnan(known), predicted, np.nan)])
                order = t.argsort(axis=1, kind="stable")
                t, deviations = (np.take_along_axis(own, order, 1) for own in (t, deviations))
            yield part, self.mean + joined(t, deviations, nodes)


def _memory(integral: Integral, sample: Curves) -> float:
    """The time that holds one independent value, as for a first-order autoregression."""
    nodes, (curve, t), x = integral.nodes, sample.points(), sample.flat(integral.variable)
    curve, t, x = (own[~np.isnan(x)] for own in (curve, t, x))
    x, pairs = x - np.interp(t, nodes, integral.mean), np.flatnonzero(np.diff(curve) == 0)
    before, after = x[pairs], x[pairs + 1]
    scale = (before @ before) * (after @ after)
    step = np.mean(np.diff(t)[pairs]) if len(pairs) else np.ptp(nodes)
    squared = min((before @ after) ** 2 / scale, 1 - 1e-12) if scale else 0.0
    return float(step * (1 + squared) / (1 - squared))


def _unrecorded(term: Request, integral: Integral, data: Curves, rows: np.ndarray) -> float:
    """The share of the predictor's variance that is unseen at the response's times."""
    if not term.skipped.any():
        return 0.0
    values = integral.stacked(data, rows)
    changes = np.diff(values).var(axis=0) / (2 * values.var(axis=0).mean())
    return float(term.skipped @ changes / (len(term.nodes) + term.skipped.sum()))


def splines_of(term: Request, size: int) -> Basis:
    first, last = term.lag or (term.nodes[0], term.nodes[-1])
    return SplineBasis(first, last, size)


def _orthonormal(term: Request, size: int) -> Subspace:
    nodes, splines = term.nodes, splines_of(term, size)
    grid = even_grid(*term.lag) if term.lag else subdivided(nodes, np.ptp(nodes) / (2 * size))
    root = np.linalg.cholesky(splines.grams(grid, trapezoid_weights(grid)[None])[0])
    return Subspace(splines, np.linalg.inv(root).T, str(splines))


def identified(
    name: str, columns: np.ndarray, others: np.ndarray | None = None, faint: float = 0
) -> np.ndarray:
    """(function, direction) the principal directions of what `others` leave of the columns.

    The last ones are dropped, as far as they hold the share `faint` of the variance.
    """
    centred = (columns - columns.mean(axis=0)).reshape(-1, columns.shape[-1])
    if others is not None:
        span = np.linalg.qr(others)[0]
        centred -= span @ (span.T @ centred)
    values, axes = np.linalg.eigh(centred.T @ centred)
    if values[-1] <= 1e-20 * np.vdot(columns, columns):
        raise FormulaError(
            f"The curves of {name!r} do not differ beyond what the intercept and the covariates "
            "explain, so their effect cannot be estimated. Remove that term.",
            code="aliased_terms",
        )
    size = np.sum((values > ROUNDED_AWAY * values[-1]) & (values.cumsum() > faint * values.sum()))
    axes = axes[:, ::-1][:, :size]
    return axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(size)])
