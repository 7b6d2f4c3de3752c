"""The likelihood at given loadings: integrate out the scores, then profile the mean and noise."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from curvemix.components.reduced_rank.sums import CurveSums, kronecker_sum
from curvemix.linalg.batched import add_diagonal, invert


@dataclass(frozen=True, eq=False)
class Problem:
    """The data, and what is known of the model."""

    sums: CurveSums
    roughness: np.ndarray
    """Of the leading modes, to which components keep: ascending, and zero if unpenalised."""
    mean_roughness: np.ndarray
    """(K,) of all the modes."""
    active: np.ndarray
    """(p, K) the coefficients of the mean that are estimated."""
    least_noise: float
    noise_known: bool
    """Whether the noise variance is `least_noise`, and not merely at least that."""
    smoothing: float | None
    """The levels' lambda, if it is fixed."""
    levels: tuple[int, ...]
    """(0, 1), or (1,) without participants."""
    precision: np.ndarray | None = None
    """Of the prior of the curves' own loadings, where that replaces their roughness penalty."""

    def prior(self, index: int) -> np.ndarray | None:
        """That level's `precision`."""
        return self.precision if index else None


def inverse(matrix: np.ndarray) -> np.ndarray:
    """The inverse of one positive definite matrix."""
    if not matrix.size:
        return matrix
    root, failed = lapack.dpotrf(matrix, lower=True)
    if failed:
        raise np.linalg.LinAlgError("Matrix is not positive definite")
    root = lapack.dtrtri(root, lower=True)[0]
    return root.T @ root


def padded(loadings: np.ndarray, size: int) -> np.ndarray:
    """Loadings on the leading modes, as loadings on all `size` of them."""
    return np.vstack([loadings, np.zeros((size - len(loadings), loadings.shape[1]))])


class Elimination:
    """All that depends on the loadings alone, with the curves' scores eliminated first.

    Given the data, u_i varies as `root` a_i, and v_ij as c_ij - `carry` u_i, where the a_i are
    standard normal and the c_ij are independent with covariance `own`.
    """

    def __init__(self, sums: CurveSums, between: np.ndarray, within: np.ndarray) -> None:
        n, size = sums.projections.shape
        between, within = padded(between, size), padded(within, size)
        self.sums, self.within = sums, within
        r = between.shape[1]
        both = np.hstack([between, within])
        seen = (sums.grams.reshape(-1, size) @ both).reshape(n, size, both.shape[1])
        self.seen = np.ascontiguousarray(seen.mT)
        """(curve, component, K) L'B'B"""
        inner = (self.seen.reshape(-1, size) @ both).reshape(n, both.shape[1], both.shape[1])
        self.own, own_log = invert(add_diagonal(inner[:, r:, r:], 1))
        self.carry = self.own @ inner[:, r:, :r]
        self.gain = self.own @ self.seen[:, r:]
        left = inner[:, :r, :r] - inner[:, :r, r:] @ self.carry
        shared, shared_log = invert(add_diagonal(sums.total(left), 1))
        self.root = sums.spread(np.linalg.cholesky(shared))
        self.log_determinant = own_log + shared_log
        self.shared_gain = self.root.mT @ (self.seen[:, :r] - self.carry.mT @ self.seen[:, r:])
        self.grams = sums.grams - seen[:, :, r:] @ self.gain
        """(curve, K, K) B'B, less what the curve's own scores absorb."""

        along = sums.projections @ within
        projections = sums.projections - np.einsum("nc,nck->nk", along, self.gain)
        self.shared_y = sums.total(np.einsum("nc,nca->na", projections @ between, self.root))
        rows = np.concatenate(list(sums.outer_totals(sums.x, self.shared_gain)))
        p = sums.x.shape[1]
        self.shared_x = rows.reshape(len(rows), p, r, size).swapaxes(1, 2).reshape(-1, p * size)
        self.normal = kronecker_sum(sums.outer_x, self.grams) - self.shared_x.T @ self.shared_x
        self.rhs = (sums.x.T @ projections).ravel() - self.shared_y.ravel() @ self.shared_x
        absorbed = np.einsum("na,nab,nb->", along, self.own, along)
        self.squares = sums.squares - absorbed - np.vdot(self.shared_y, self.shared_y)


class Scores(NamedTuple):
    """The scores' posterior, in units of the noise SD."""

    means: np.ndarray
    """(curve, component) u, then v."""
    shared: np.ndarray
    """(curve, a, component) how they vary with the participant's standard normal a."""
    covariances: np.ndarray
    residuals: np.ndarray
    """(curve, K) B'(y - fitted curve)"""


class Posterior:
    """The penalised GLS mean and the noise variance, at given loadings and smoothing."""

    def __init__(self, problem: Problem, parts: Elimination, smoothing: np.ndarray) -> None:
        self.problem, self.parts, self.smoothing = problem, parts, smoothing
        active, n = problem.active.ravel(), problem.sums.n_points
        penalty = np.outer(smoothing, problem.mean_roughness).ravel()
        kept = np.outer(active, active)
        self.covariance = kept * inverse(kept * parts.normal + np.diag(penalty + ~active))
        """Of the mean's coefficients, relative to the noise variance."""
        beta = self.covariance @ parts.rhs
        # This form is stationary in beta, so rounding there does not reach the criterion.
        squares = parts.squares - beta @ (2 * parts.rhs - parts.normal @ beta - penalty * beta)
        self.squares = float(squares)
        self.coefficients = beta.reshape(problem.active.shape)
        self.profiled = not problem.noise_known and squares > n * problem.least_noise
        self.noise = float(squares / n if self.profiled else problem.least_noise)
        self.value = float(
            n * np.log(2 * np.pi * self.noise) + parts.log_determinant + squares / self.noise
        )
        """The criterion without the levels' penalties."""
        self.deviance = self.value - float(penalty @ beta**2) / self.noise
        self.mean_edf = float(active.sum() - penalty @ np.diag(self.covariance))

    @cached_property
    def scores(self) -> Scores:
        parts, sums = self.parts, self.problem.sums
        r = parts.root.shape[1]
        residuals = sums.projections - np.einsum(
            "nkl,nl->nk", sums.grams, sums.x @ self.coefficients
        )
        explained = (parts.shared_x @ self.coefficients.ravel()).reshape(parts.shared_y.shape)
        shared = np.concatenate([parts.root, -parts.carry @ parts.root], axis=1).mT
        means = np.einsum("na,nac->nc", sums.spread(parts.shared_y - explained), shared)
        means[:, r:] += np.einsum("nab,nb->na", parts.own, residuals @ parts.within)
        residuals -= np.einsum("nc,nck->nk", means, parts.seen)
        covariances = shared.mT @ shared
        covariances[:, r:, r:] += parts.own
        sd = np.sqrt(self.noise)
        return Scores(means / sd, shared, covariances, residuals / sd)
