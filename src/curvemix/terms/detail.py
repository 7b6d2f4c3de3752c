"""More functions for an ``ff()`` term whose response shows detail that the usual ones miss.

See "Fine detail" in docs/surfaces.md.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg, special

from curvemix.data import Curves
from curvemix.linalg.bases import Subspace
from curvemix.linalg.batched import summing_matrix
from curvemix.linalg.grids import evenly_chosen
from curvemix.terms.columns import Column
from curvemix.terms.gaps import coded, levels_of, read_at
from curvemix.terms.integral_request import Request
from curvemix.terms.integrals import ROUNDED_AWAY, Integral, splines_of
from curvemix.terms.smooths import CURVES_PER_FUNCTION

# A band needs finer splines than the data can show to be needed: with twice as many, it still
# missed a narrow peak in 5 of 12 studies. The most is as for sofr.
_FINER, _FINEST = 3, 30
# A false alarm costs time and a wider band.
_FALSE_ALARMS = 0.05
# An effect may change its sign over the response's time, which is cut into this many windows.
_WINDOWS = 6
# A lagged term is tried at about this many points, from all curves.
_POINTS = 100_000


@dataclass(frozen=True, eq=False)
class Evidence:
    """What the ``ff()`` terms are to explain, and what else may explain it."""

    data: Curves
    rows: np.ndarray
    units: np.ndarray
    """(curve used,) the independent unit of each."""
    responses: Sequence[str]
    covariates: Mapping[str, Column]
    concurrent: Sequence[str]
    """The predictors that are read at the response's own time."""
    integrals: Sequence[Integral]

    def refined(self, term: Request, usual: Integral, constant: bool, room: int) -> Integral:
        """`usual`; or the same with its faint directions, and then with more splines.

        `room` counts the curves that inform each of its surfaces.
        """
        size, found = usual.functions.parent.size, usual
        finest = min(_FINER * size, _FINEST, term.distinct)
        if not (constant and term.lag):
            finest = min(finest, room // CURVES_PER_FUNCTION)
        finest = size if term.size else max(finest, size)
        others = [own for own in self.integrals if own is not usual]
        for step in [size] * (usual.functions.size < size) + [finest] * (finest > size):
            if not self._shows_more(term, found, others, finest):
                break
            found = usual.with_splines(term, step, self.data, self.rows)
        return found

    def _shows_more(
        self, term: Request, integral: Integral, others: Sequence[Integral], size: int
    ) -> bool:
        """Whether any of `size` splines explains what the `integral` and the `others` leave."""
        splines = splines_of(term, size)
        finer = replace(integral, functions=Subspace(splines, np.eye(size), str(splines)))
        if term.lag:
            t = integral.computed_at(self.data)
            places = np.flatnonzero(term.knows(t))
            places = evenly_chosen(places, max(_POINTS // len(self.rows), _WINDOWS))
        else:
            t, places = np.linspace(*self.data.domain, 2 * _WINDOWS + 1)[1::2], np.arange(_WINDOWS)
        read = {
            name: self._read(name, t)[:, places] for name in (*self.responses, *self.concurrent)
        }
        tried, *fitted = (self._columns(own, t[places]) for own in (finer, integral, *others))
        fitted += [np.nan_to_num(read[name])[None] for name in self.concurrent]
        x, windows = self._adjusted(np.concatenate(fitted)), min(_WINDOWS, len(places))
        tried = self._adjusted(tried)
        found = [self._statistics(read[name], x, tried, windows) for name in self.responses]
        # Scaled by their own sizes, sums of symmetric scores have tails much like a normal's.
        return bool(np.max(found) > -special.ndtri(_FALSE_ALARMS / (2 * np.size(found))))

    def _statistics(
        self, y: np.ndarray, x: np.ndarray, tried: np.ndarray, windows: int
    ) -> np.ndarray:
        """(1 + window, function) studentised scores of the `tried` columns, given those of `x`.

        Both are (function, curve, time). The first row is for all windows together.
        """
        seen, scores = ~np.isnan(y), []
        summing = summing_matrix(self.units, self.units.max() + 1, np.ones((len(y), 1)))
        y = self._adjusted(np.nan_to_num(y))
        for times in np.array_split(np.arange(y.shape[1]), windows):
            part, known = slice(times[0], times[-1] + 1), seen[:, times]
            given = (x[..., part] * known).reshape(len(x), -1)
            left = np.concatenate([tried[..., part], y[None, :, part]]) * known
            left = left.reshape(len(left), -1)
            given /= np.linalg.norm(given, axis=1, keepdims=True) + 1e-300
            sizes = np.vecdot(left, left)
            left -= left @ given.T @ np.linalg.pinv(given @ given.T, 1e-12, hermitian=True) @ given
            left[np.vecdot(left, left) < ROUNDED_AWAY * sizes] = 0
            left = left.reshape(len(left), *known.shape)
            # A unit's mean residual counts once. What its curves add counts for each of them.
            means = (summing @ left[-1] / (summing @ known).clip(1))[self.units]
            within, between = (
                np.einsum("fnt,nt->nf", left[:-1], own) for own in (left[-1] - means, means)
            )
            scores.append(np.vstack([within, summing @ between]))
        own = np.array([np.sum(scores, axis=0), *scores])
        return np.asarray(np.abs(own.sum(axis=1)) / (np.linalg.norm(own, axis=1) + 1e-300))

    def _read(self, name: str, t: np.ndarray) -> np.ndarray:
        """(curve, time) deviations from the mean; NaN where no value is near."""
        values = read_at(self.data, name, self.rows, t, 0 * t)
        return values - np.nansum(values, axis=0) / (~np.isnan(values)).sum(axis=0).clip(1)

    def _columns(self, integral: Integral, t: np.ndarray) -> np.ndarray:
        if integral.lag:
            return np.nan_to_num(integral.over_lags(integral.stacked(self.data, self.rows), t))
        return np.repeat(integral.scalars(self.data, self.rows).T[..., None], len(t), axis=2)

    def _adjusted(self, values: np.ndarray) -> np.ndarray:
        """What the covariates leave of (..., curve, time) values."""
        return np.asarray(values - self._span @ (self._span.T @ values))

    @cached_property
    def _span(self) -> np.ndarray:
        z = coded(levels_of(self.covariates), self.data, self.rows)
        z = (z - z.mean(axis=0)) / (z.std(axis=0) + 1e-300)
        return np.asarray(linalg.orth(np.column_stack([np.ones(len(z)), z])))
