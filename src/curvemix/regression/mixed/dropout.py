"""Gaps that depend on a curve's earlier values, in a fit that is weighted within each time only.

The curves that remain at a time are then a biased sample. So each gap is predicted from the cell
before it, by a regression among the curves that stayed, latest gaps first (Paik 1997). The
predictors are predicted with the response, and both keep their unexplained covariance. The
same-time effect is thereby that of all the curves, whether or not a predictor's past matters.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from curvemix.inference.jackknife import ridge_inverse
from curvemix.regression.mixed.cells import CellPart, cell_likelihood, interpolated
from curvemix.regression.mixed.elimination import Tier
from curvemix.regression.mixed.reml import Evaluation
from curvemix.regression.mixed.same_time_fit import SameTimeFit

# With fewer curves for each regressor, the slopes' error exceeds what they leave unexplained.
_CURVES_PER_REGRESSOR = 2
# Long curves are cut into at least this many stretches. The work grows with their square, and on a
# dense grid the very last values are often spoilt, as by the start of a blink.
_STRETCHES = 32
# Regressors that explain each other up to this share are aliased.
_ALIASED = 1e-9


class Completion:
    """How far the estimates in each cell move when the curves are continued through their gaps."""

    def __init__(self, mixed: SameTimeFit) -> None:
        self.mixed, part, self.curves, self.counts = mixed, mixed.part, None, (0, 0)
        if part.grams[..., 0, 0].all():
            return
        weights = None if mixed.problem is None else mixed.problem.design.weights
        self.weights = np.ones(len(part.rows)) if weights is None else weights
        curves = _Continuation(part, mixed.evaluation.roots, self.weights)
        self.curves, self.stride = curves if curves.departures else None, curves.stride
        seen = curves.observed.grams[..., 0, 0] > 0
        ends = np.argwhere(~seen & np.diff(seen, append=True) & (seen.cumsum(axis=1) > 0))
        n_filled = int(curves.filled[*ends.T].sum())
        self.counts = n_filled, len(ends) - n_filled

    @cached_property
    def _fits(self) -> list[tuple[SameTimeFit, np.ndarray, np.ndarray]]:
        """Without the fills and with them: a fit, and its `equations`."""
        assert self.curves is not None
        mixed, fits = self.mixed, []
        roots = [root[:: self.stride] for root in mixed.evaluation.roots]
        for part in (self.curves.observed, self.curves.part):
            fit = Evaluation(cell_likelihood(part, mixed.likelihood.reml, ()), roots)
            own = replace(mixed, evaluation=fit, rows=mixed.rows[:: self.stride])
            fits.append((own, *own.equations()))
        return fits

    def _in_cells(self, values: np.ndarray) -> np.ndarray:
        cells = np.arange(len(self.mixed.rows))
        return interpolated(values, cells[:: self.stride], cells)

    @property
    def move(self) -> np.ndarray | float:
        """(p, cell)"""
        if self.curves is None:
            return 0.0
        (*_, before), (*_, after) = self._fits
        return self._in_cells(after - before)

    @cached_property
    def _through_fills(self) -> np.ndarray:
        assert self.curves is not None
        mixed, _, estimates = self._fits[1]
        columns = [np.stack(list(own.values()), -1) for own in mixed.whitened_columns()]
        fitted = mixed.by_channel(mixed.part.tiers, [*mixed.effects(estimates), estimates[None]])
        residual = np.stack([*(-own for own in fitted.values()), np.ones(fitted[0].shape)], -1)
        return self.curves.scores(np.stack(columns, -1), residual).mT

    def scores(self, kept: Collection[int]) -> np.ndarray:
        """(curve, p, cell) influence on the `move`, times the observed information."""
        before, after = (
            ridge_inverse(information) @ (self.weights * mixed.scores(estimates, kept).T + more)
            for (mixed, information, estimates), more in zip(
                self._fits, (0, self._through_fills.T), strict=True
            )
        )
        return (self.mixed.equations()[0] @ self._in_cells((after - before).T).T).T


class _Departure:
    """The mixed-model regression that continues the curves which leave after one cell."""

    def __init__(
        self,
        cell: int,
        stay: np.ndarray,
        leave: np.ndarray,
        lost: np.ndarray,
        regressors: np.ndarray,
        random: sparse.csr_array,
        weights: np.ndarray,
    ) -> None:
        self.stay, self.leave, self.lost = stay, leave, lost
        self.ahead = slice(cell + 1, cell + 1 + lost.shape[1])
        self.random, self.random_left = random[stay], random[leave]
        self.sums, self.regressors = self.random.T, regressors[stay]
        self.shares = weights[stay] / weights[stay].sum()
        normal = self.sums @ self.random + sparse.eye_array(random.shape[1])
        self.solve = splu(sparse.csc_matrix(normal), "MMD_AT_PLUS_A").solve
        effects = self.solve(self.sums @ self.regressors)
        self.whitened = (self.regressors - self.random @ effects) * self.shares[:, None]
        self.contrasts = regressors[leave] - self.random_left @ effects
        size = np.sqrt(self.shares @ self.regressors**2) + 1e-150
        products = self.whitened.T @ self.regressors / size / size[:, None]
        self.inverse = np.linalg.pinv(products, _ALIASED, hermitian=True) / size / size[:, None]

    def regress(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """From all the (curve, cell, variable) values: predictions for those that leave; and for
        those that stay the residuals, with and without their random effects."""
        own = values[self.stay, self.ahead].reshape(len(self.stay), -1)
        slopes = self.inverse @ (self.whitened.T @ own)
        predicted = self.contrasts @ slopes + self.random_left @ self.solve(self.sums @ own)
        own -= self.regressors @ slopes
        within = own - self.random @ self.solve(self.sums @ own)
        shape = -1, self.lost.shape[1], values.shape[2]
        return predicted.reshape(shape), own.reshape(shape), within.reshape(shape)


class _Continuation:
    """A part's curves, continued through their gaps. `roots` are the factors' relative ones.

    Cells are joined into stretches, of at least the usual step between two points. A curve's
    first cell within a step of the start is the outcome, so that short gaps are met as often as
    they occur. Its mean over the whole stretch predicts the next.
    """

    def __init__(self, part: CellPart, roots: list[np.ndarray], weights: np.ndarray) -> None:
        counts, self.weights = part.grams[..., 0, 0], weights
        curve, cell = np.nonzero(counts)
        steps = np.diff(cell)[np.diff(curve) == 0]
        usual = int(np.median(steps)) if len(steps) else 1
        self.stride = max(usual, counts.shape[1] // _STRETCHES)
        stretch = cell // self.stride
        first = (np.diff(curve, prepend=-1) != 0) | (np.diff(stretch, prepend=-1) != 0)
        first &= cell % self.stride < usual
        moments = np.zeros(part.grams[:, :: self.stride].shape)
        at = curve[first], cell[first]
        moments[at[0], stretch[first]] = part.grams[at] / counts[at][:, None, None]
        self.observed = replace(part, grams=moments)
        self.means = moments[..., 0, 1:].copy()
        """(curve, stretch, variable) of the curve predictors, and then of the response."""
        self.spreads = moments[..., 1:, 1:] - self.means[..., None] * self.means[..., None, :]
        starts = np.arange(0, counts.shape[1], self.stride)
        self.departures = self._departures(np.add.reduceat(part.grams[..., 0, :], starts, 1), roots)
        self.filled = np.zeros(self.means.shape[:2], bool)
        for step in reversed(self.departures):
            predicted, residuals, within = step.regress(self.means)
            spread = (residuals.transpose(1, 2, 0) * step.shares) @ within.swapaxes(0, 1)
            spread += np.tensordot(step.shares, self.spreads[step.stay, step.ahead], 1)
            curve, cell = np.nonzero(step.lost)
            at = step.leave[curve], step.ahead.start + cell
            self.means[at], self.spreads[at] = predicted[curve, cell], spread[cell]
            self.filled[at] = True

    def _departures(self, sums: np.ndarray, roots: list[np.ndarray]) -> list[_Departure]:
        """From the (curve, stretch, channel and then response) sums of the points."""
        present, points = sums[..., 0] > 0, sums / np.maximum(sums[..., :1], 1)
        seen = self.observed.grams[..., 0, 0] > 0
        *factors, fixed, _ = self.observed.layout.tiers
        cells = np.arange(seen.shape[1])
        last = np.maximum.accumulate(np.where(present, cells, -1), axis=1)
        last = np.insert(last[:, :-1], 0, -1, axis=1)
        n_regressors = fixed.weights.shape[1] + 2
        stays = np.count_nonzero(present[:, :-1] & seen[:, 1:], axis=0)
        gaps = ~seen & (last >= 0)
        thin = np.append(stays < _CURVES_PER_REGRESSOR * n_regressors, False)
        gaps &= ~(gaps & thin[last]).any(axis=0)
        so_far = points[..., -1].cumsum(axis=1) / np.maximum(present.cumsum(axis=1), 1)
        departures = []
        for cell in np.unique(last[gaps]):
            leave = np.flatnonzero(present[:, cell] & ~seen[:, cell + 1])
            lost = (gaps[leave] & (last[leave] == cell))[:, cell + 1 :]
            channels = points[:, cell]
            *z, x = (
                sum(channels[:, span] * weights for span, weights in tier.pieces)
                for tier in (*factors, fixed)
            )
            departures.append(
                _Departure(
                    cell,
                    np.flatnonzero(present[:, cell] & seen[:, cell + 1]),
                    leave,
                    lost[:, : np.flatnonzero(lost.any(axis=0))[-1] + 1],
                    np.column_stack([x, channels[:, -1], so_far[:, cell]]),
                    _random_design(
                        factors, [own @ root[0] for own, root in zip(z, roots, strict=True)]
                    ),
                    self.weights,
                )
            )
        return departures

    @property
    def part(self) -> CellPart:
        """With each gap's expected cross-products."""
        means = np.insert(self.means[self.filled], 0, 1, axis=1)
        moments = means[:, :, None] * means[:, None]
        moments[:, 1:, 1:] += self.spreads[self.filled]
        grams = self.observed.grams.copy("K")
        grams[self.filled] = moments
        return replace(self.observed, grams=grams)

    def scores(self, columns: np.ndarray, residual: np.ndarray) -> np.ndarray:
        """(curve, cell, p) what each curve adds to the equations by way of others' fills.

        A curve's own equations are columns' G residual, for its cross-products G. These are
        (curve, cell, channel, p) and (curve, cell, channel and then response).
        """
        means = np.insert(self.means, 0, 1, axis=2)
        columns = columns * (self.filled * self.weights[:, None])[..., None, None]
        # The equations' derivatives in the means, and in the predictors' spreads with the residual.
        # The latter is the cell's mean one, or each curve would need a matrix for every column.
        usual = residual[..., 1:].mean(axis=0)
        spreads = np.vecdot(self.spreads[:, :, :-1], usual[:, None])
        by_means = residual[..., 1:, None] * (means[..., None, :-1] @ columns)
        by_spreads = columns[:, :, 1:].copy()
        by_means[:, :, :-1] += by_spreads * np.vecdot(means, residual)[..., None, None]
        scores = np.zeros((*self.filled.shape, columns.shape[-1]))
        for step in self.departures:
            stay, leave = (step.stay, step.ahead), (step.leave, step.ahead)
            _, residuals, within = step.regress(self.means)
            lost, shares = step.lost[..., None, None], step.shares[:, None, None]
            pulls = (by_means[leave] * lost).reshape(len(lost), -1)
            by_slopes = step.inverse @ (step.contrasts.T @ pulls)
            by_spread = (by_spreads[leave] * lost).sum(axis=0)
            shape = len(shares), -1, *by_means.shape[2:]
            left = np.vecdot(within, usual[step.ahead])[..., None]
            own = residuals[..., :-1] * left + spreads[stay]
            own -= (shares * own).sum(axis=0)
            scores[stay] += shares * (
                np.einsum("ktv,ktvp->ktp", within, (step.regressors @ by_slopes).reshape(shape))
                + np.einsum("ktv,tvp->ktp", own, by_spread)
            )
            passed = step.whitened @ by_slopes
            passed += step.random @ step.solve(step.random_left.T @ pulls)
            passed = passed.reshape(shape)
            passed[:, :, :-1] += (shares * left)[..., None] * by_spread
            own = np.einsum("ktv,tvp->ktp", shares * within[..., :-1], by_spread)
            passed += usual[step.ahead, :, None] * own[:, :, None]
            by_means[stay] += passed
            by_spreads[stay] += shares[..., None] * by_spread
        return scores


def _random_design(factors: list[Tier], terms: list[np.ndarray]) -> sparse.csr_array:
    """(curve, coefficient), from each factor's (curve, term) values."""
    places, size = [], 0
    for tier, own in zip(factors, terms, strict=True):
        places.append(size + tier.codes[:, None] * own.shape[1] + np.arange(own.shape[1]))
        size += tier.n_levels * own.shape[1]
    values = np.hstack(terms)
    starts = np.arange(len(values) + 1) * values.shape[1]
    return sparse.csr_array(
        (values.ravel(), np.hstack(places).ravel(), starts), (len(values), size)
    )
