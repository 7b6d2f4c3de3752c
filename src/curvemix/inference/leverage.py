"""Small-sample corrections for a sandwich covariance over independent units.

A unit's residuals are too small by its leverage, and a variance estimated from few or unequal
units is itself noisy. Both depend only on each unit's share of the information about the p design
columns (Bell and McCaffrey 2002), which gaps can make vary with time.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from curvemix.linalg.batched import add_diagonal
from curvemix.linalg.regressors import Outer

# The degrees of freedom match the statistic's tail near this squared critical value.
_TAIL = 10.0
# Below this leverage, two terms of a series give the correction to six digits.
_SLIGHT = 0.015
_DF_TABLE = np.geomspace(1, 1e7, 200)
_TAIL_TABLE = _DF_TABLE * np.log1p(_TAIL / _DF_TABLE)


@dataclass(frozen=True)
class Leverage:
    """Each unit's information R'R about the design columns, overall and in windows of time."""

    roots: np.ndarray
    """(unit, rank, p)"""
    centres: np.ndarray
    """(window,) middle times."""
    presence: np.ndarray
    """(window, unit) multiplier of each unit's information within each window."""
    local: np.ndarray | None = None
    """(window, unit, rank, p) roots within the windows, where the columns change over time."""

    @cached_property
    def _correction(self) -> tuple[np.ndarray, np.ndarray]:
        """W, with (I - M_g M^-1)^(-1/2) = I + R_g' W_g for M_g = R_g'R_g; and the leverages."""
        flat = self.roots.reshape(-1, self.roots.shape[-1])
        solved = (flat @ np.linalg.inv(flat.T @ flat)).reshape(self.roots.shape)
        if self.roots.shape[1] == 1:
            hat, axes = (solved * self.roots).sum(axis=-1), np.ones((1, 1))
        else:
            matrices = solved @ self.roots.mT
            traces = np.einsum("gii->g", matrices)[:, None]
            if traces.max() < _SLIGHT:
                return solved / 2 + 3 / 8 * matrices @ solved, traces
            hat, axes = np.linalg.eigh(matrices)
        # A direction that one unit fits exactly leaves no residual to enlarge.
        left = np.sqrt(np.where(hat < 1 - 1e-8, 1 - hat, np.inf))
        gain = np.where(np.isfinite(left), 1 / (left * (1 + left)), -1.0)
        return (axes * gain[:, None, :]) @ axes.mT @ solved, hat

    @property
    def saturated(self) -> np.ndarray:
        """Mask of the units that determine some coefficient alone."""
        return self._correction[1].max(axis=1) >= 1 - 1e-8

    def rests_on_one_unit(self, contrasts: np.ndarray) -> np.ndarray:
        """Mask of the (n, p) contrasts that cannot be estimated without the saturated units."""
        if not self.saturated.any():
            return np.zeros(len(contrasts), dtype=bool)
        others = self.roots[~self.saturated].reshape(-1, self.roots.shape[-1])
        values, vectors = np.linalg.eigh(others.T @ others)
        unseen = contrasts @ vectors[:, values < 1e-10 * values[-1]]
        return (unseen**2).sum(axis=1) > 1e-10 * (contrasts**2).sum(axis=1)

    def correct(self, scores: np.ndarray | Outer) -> np.ndarray | Outer:
        """Enlarge (unit, p, K) scores so that their squares are unbiased (HC2, CR2)."""
        if isinstance(scores, Outer):
            return Outer(self._enlarge(scores.weights[..., None])[..., 0], scores.values)
        return self._enlarge(scores)

    def _enlarge(self, scores: np.ndarray) -> np.ndarray:
        if self.roots.shape[1] == 1:
            return scores * (1 + np.vecdot(self._correction[0], self.roots))[..., None]
        return self.enlargement() @ scores

    def enlargement(self) -> np.ndarray:
        """(unit, p, p) matrices by which `correct` multiplies."""
        return add_diagonal(self.roots.mT @ self._correction[0], 1.0)

    def calibrate(self, contrast: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """Describe the sandwich variance of a contrast under the working model.

        Returns, per window, the share of the true variance that it captures and its degrees of
        freedom; and the true variance, averaged over windows.
        """
        roots, weights = self.roots[None] if self.local is None else self.local, self.presence
        p = len(contrast)
        flat, whole = roots.reshape(len(roots), -1, p), self.roots.reshape(-1, p)
        information = (flat.mT * np.repeat(weights, roots.shape[2], axis=1)[:, None]) @ flat
        inverse = np.linalg.inv(information + 1e-9 * whole.T @ whole)
        direction = inverse @ contrast
        along = (direction @ whole.T).reshape(len(direction), *self.roots.shape[:2])
        corrected = direction[:, None] + np.einsum("wgr,grp->wgp", along, self._correction[0])
        along = np.einsum("...rp,...p->...r", roots, corrected)
        # The estimate is a quadratic form with matrix Q = diag(own) - shared M^-1 shared'.
        own = weights * np.einsum("wgr,wgr->wg", along, along)
        shared = weights[..., None] * np.einsum("...r,...rp->...p", along, roots)
        variance = direction @ contrast
        expected = own.sum(axis=1) - np.einsum("wpq,wpq->w", shared.mT @ shared, inverse)
        tilt = _TAIL / np.maximum(expected, 1e-6 * variance)[:, None]
        # log|I + tilt Q| sets the tail probability; a t statistic's is df log(1 + tail / df).
        damped = (shared * (tilt / (1 + tilt * own))[..., None]).mT @ shared
        tail = np.linalg.slogdet(np.eye(len(contrast)) - inverse @ damped)[1]
        tail += np.log1p(tilt * own).sum(axis=1)
        df = np.exp(np.interp(-1 / np.maximum(tail, 1e-9), -1 / _TAIL_TABLE, np.log(_DF_TABLE)))
        return expected / variance, df, float(np.median(variance))
