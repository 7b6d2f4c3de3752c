"""The unpenalised regression on the smoothest modes, and its delete-one-unit jackknife."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import linalg

from curvemix.inference.infer import LEAST_DF, ROUNDING, Errors, Inference, with_intervals
from curvemix.inference.jackknife import Information
from curvemix.inference.max_t import pointwise_levels
from curvemix.linalg.grids import evenly_chosen

# Degrees of freedom are exact for this many of the rows; others take those of the most similar.
_MOST_EXACT = 32
# A band needs only their median.
_FOR_MEDIAN = 9
# Keeps finite the deletion of a unit that is fitted exactly, which has no residual to enlarge.
_EXACT_FIT = 1e-9
# A peak that differs by less from the others adds only rounding.
_DISTINCT = 1e-6


def deletions(span: np.ndarray, residuals: np.ndarray, units: np.ndarray) -> np.ndarray:
    """(unit, column) what deleting each unit takes from the coefficients of orthonormal columns."""
    sizes, order = np.bincount(units), np.argsort(units, kind="stable")
    changes = np.empty((len(sizes), width := span.shape[1]))
    for size in np.unique(sizes):
        rows = order[sizes[units[order]] == size].reshape(-1, size)
        own, left = span[rows], residuals[rows][..., None]
        whole = (1 + _EXACT_FIT) * np.eye(min(size, width))
        if size < width:
            change = own.mT @ np.linalg.solve(whole - own @ own.mT, left)
        else:
            change = np.linalg.solve(whole - own.mT @ own, own.mT @ left)
        changes[sizes == size] = change[..., 0]
    return changes


def fill_scores(columns: np.ndarray, pulls: np.ndarray) -> np.ndarray:
    """(curve, column) what each adds to the scores, through the covariance that fills gaps."""
    scores = columns * pulls[:, None]
    return np.asarray(scores.mean(axis=0) - scores)


class LightFit:
    """Weighted least squares on the `kept` columns, in coordinates where they are orthonormal."""

    def __init__(
        self,
        x: np.ndarray,
        kept: np.ndarray,
        z: np.ndarray,
        weights: np.ndarray,
        units: np.ndarray,
        valid: bool,
        peaks: np.ndarray | None = None,
        pulls: np.ndarray | None = None,
    ) -> None:
        """`peaks` are (p, r) further combinations of the columns to fit. `pulls` are each curve's
        `fill_pulls`, if a predictor has gaps."""
        self.kept, self.units, self.valid = kept, units, valid
        root, shapes = np.sqrt(weights), np.eye(len(kept))[:, kept]
        if peaks is not None:
            shapes = np.hstack([shapes, linalg.orth(peaks * ~kept[:, None], _DISTINCT)])
        span, sizes, turn = np.linalg.svd(x @ shapes * root[:, None], full_matrices=False)
        seen = sizes > 1e-10 * sizes[0]
        self.span, self.loadings = span[:, seen], shapes @ turn[seen].T / sizes[seen]
        self.pulls = None if pulls is None else root * pulls
        self.effects = root * z @ self.span
        self.residuals = root * z - self.span @ self.effects
        self.residual_df = max(len(z) - int(seen.sum()), 1)
        self.noise_variance = float(self.residuals @ self.residuals) / self.residual_df

    @cached_property
    def covariance(self) -> np.ndarray:
        """Of the `effects`, by the jackknife (CR3)."""
        changes = deletions(self.span, self.residuals, self.units)
        if self.pulls is not None:
            np.add.at(changes, self.units, fill_scores(self.span, self.pulls))
        rounding = (ROUNDING * np.abs(self.effects).max()) ** 2 * np.eye(len(self.effects))
        return np.asarray(changes.T @ changes * (1 - 1 / len(changes)) + rounding)

    @property
    def dispersion(self) -> float:
        """The mean variance of the `effects`: the family's dispersion times the design effect."""
        return float(self.covariance.diagonal().mean())

    @cached_property
    def _information(self) -> Information:
        moments = np.ones((1, len(self.span), 1, 1))
        return Information(self.span[:, None], moments, self.units, int(self.units.max()) + 1)

    def errors(self, rows: np.ndarray, most: int) -> Errors:
        """Of (n, p) combinations of the modes' coefficients; exact for `most` of them."""
        rows, information = rows @ self.loadings, self._information
        size = np.linalg.norm(rows, axis=1) + 1e-300
        unit = rows / size[:, None]
        anchors = evenly_chosen(unit, most)
        df = np.array([information.correction(a).df[0] if a.any() else 0 for a in anchors])
        if len(anchors) < len(rows):
            df = df[(np.abs(unit @ anchors.T) * (df > 0)).argmax(axis=1)]
        lone = np.square(unit @ information.lone_directions).sum(axis=1) > 1e-3
        estimable = (df > LEAST_DF) & ~lone & self.valid
        variance = np.vecdot(rows @ self.covariance, rows) + 1e-300
        return Errors(variance, np.where(estimable, df, 1), estimable)

    def infer(
        self, rows: np.ndarray, estimate: np.ndarray, level: float, exact: bool = False
    ) -> Inference:
        """The `rows` of the penalised coefficients `estimate`, with pointwise intervals."""
        light = rows @ (self.loadings @ self.effects)
        errors = self.errors(rows, len(rows) if exact else _MOST_EXACT)
        return with_intervals(rows @ estimate, light, errors, level)

    def band_levels(self, path: np.ndarray, alpha: float) -> np.ndarray:
        """The two-sided p-values along a curve's `path` of rows that make a simultaneous band."""
        _, df, estimable = self.errors(path, _FOR_MEDIAN)
        if not estimable.any():
            return np.full(len(path), alpha)
        values, axes = np.linalg.eigh(self.covariance)
        loadings = path[estimable] @ self.loadings @ (axes * np.sqrt(np.abs(values)))
        # The principal axes of the curve's own error have no arbitrary order or signs.
        shapes, sizes, _ = np.linalg.svd(loadings, full_matrices=False)
        shapes *= np.sign(shapes[np.abs(shapes).argmax(axis=0), np.arange(len(sizes))])
        levels = pointwise_levels(shapes * sizes, np.median(df[estimable]), alpha)
        return np.interp(np.arange(len(path)), np.flatnonzero(estimable), levels)
