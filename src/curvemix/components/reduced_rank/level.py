"""One level's components, and coordinates around them in which Newton's method works well."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from curvemix.components.reduced_rank.smoothing import NEAR, best_factor


@dataclass(frozen=True, eq=False)
class Level:
    """Orthonormal functions, their SDs relative to the noise (descending), and lambda."""

    functions: np.ndarray
    """(K, rank)"""
    sds: np.ndarray
    smoothing: float

    @classmethod
    def of(cls, span: np.ndarray, factor: np.ndarray, smoothing: float) -> Level:
        """The level with loadings `span @ factor`. It keeps its span where an SD is zero."""
        orthonormal, triangle = np.linalg.qr(span)
        turn, sds, _ = np.linalg.svd(triangle @ factor)
        return cls(orthonormal @ turn, sds, smoothing)

    @property
    def rank(self) -> int:
        return len(self.sds)

    @property
    def loadings(self) -> np.ndarray:
        return self.functions * self.sds

    def leading(self, rank: int) -> Level:
        return Level(self.functions[:, :rank], self.sds[:rank], self.smoothing)

    def excess_roughness(self, roughness: np.ndarray) -> float:
        """The functions' roughness, beyond the least that so many can have."""
        return float((roughness @ self.functions**2).sum() - roughness[: self.rank].sum())

    def count_alive(self, n_points: int, n_units: int) -> int:
        """The components whose variance has not gone to zero."""
        return int(np.count_nonzero(self.sds**2 * n_points > 0.1 * np.sqrt(n_units)))

    def penalty(self, roughness: np.ndarray, precision: np.ndarray | None) -> float:
        """What lambda multiplies."""
        if precision is None:
            return self.excess_roughness(roughness)
        return float(np.vdot(self.loadings, precision @ self.loadings))


class Chart:
    """Loadings (U + N D) C near a level's own, where N completes its functions U to a basis.

    D turns the span, and is all that the penalty sees. C is lower triangular, and its diagonal
    moves as a sinh: in proportion when an SD is large, and linearly when it is near zero. The
    coordinates are a (component, K) array, each row holding a column of C and then one of D.
    """

    def __init__(self, level: Level, roughness: np.ndarray, pooled: np.ndarray) -> None:
        """`pooled` is B'B of an average participant or curve."""
        self.level, self.roughness = level, roughness
        functions, r, size = level.functions, level.rank, len(roughness)
        rest = np.linalg.qr(functions, "complete")[0][:, r:]
        self.stiffness, turn = np.linalg.eigh((rest.T * roughness) @ rest)
        self.frame = np.hstack([functions, rest @ turn])
        self.bending = (functions.T * roughness) @ self.frame
        self.unit = np.einsum("kc,kc->c", functions, pooled @ functions) ** -0.5
        self.scale = np.empty((r, size))
        self.scale[:, :r], self.scale[:, r:] = np.hypot(level.sds, self.unit), level.sds[:, None]
        self.free = np.arange(size) >= np.arange(r)[:, None]
        self.n_flat = max(int(np.count_nonzero(roughness == 0)) - r, 0)
        """Columns of N that are not penalised."""

    def curvature(self, gradient: np.ndarray) -> np.ndarray:
        """What the chart's own bending adds to a Hessian, given the gradient in `frame`."""
        r, size = self.scale.shape
        extra, own = np.zeros((r, size, r, size)), np.arange(r)
        extra[own, r:, :, own] = self.scale[0, :r, None, None] * gradient[:, r:].T
        extra[own, own, own, own] = gradient[own, own] * self.level.sds / 2
        half = extra.reshape(r * size, r * size)
        return half + half.T

    def penalty(self) -> tuple[np.ndarray, np.ndarray]:
        """Half the gradient and Hessian of the functions' roughness."""
        r, size = self.scale.shape
        gradient, hessian = self.bending.copy(), np.zeros((r, size, r, size))
        gradient[:, :r] = 0
        rest = np.arange(r, size)
        hessian[:, rest, :, rest] = self.stiffness[:, None, None] * np.eye(r) - self.bending[:, :r]
        return gradient.ravel(), hessian.reshape(r * size, r * size)

    def move(self, step: np.ndarray, smoothing: float) -> Level:
        """The level at these coordinates."""
        r = self.level.rank
        step = step.reshape(self.scale.shape)
        factor = (step[:, :r] * self.scale[:, :r]).T
        angles = np.arcsinh(self.level.sds / self.unit) + step.diagonal()
        np.fill_diagonal(factor, self.unit * np.sinh(angles))
        return Level.of(self.level.functions + self.frame[:, r:] @ step[:, r:].T, factor, smoothing)

    def edf(self, covariance: np.ndarray, smoothing: float) -> float:
        """The effective number of parameters, given the coordinates' posterior covariance."""
        r = self.level.rank
        variances = covariance.diagonal().reshape(self.scale.shape)[:, r:]
        return float(self.free.sum() - np.minimum(smoothing * self.stiffness * variances, 1).sum())

    def smoothing_factor(self, covariance: np.ndarray, step: np.ndarray, smoothing: float) -> float:
        """How lambda should change, given the posterior covariance and mode of the coordinates."""
        r, size = self.scale.shape
        first = r + self.n_flat
        root = np.sqrt(np.maximum(self.stiffness[self.n_flat :], 1e-12 * self.roughness[-1]))
        # Completing the square in D leaves a part of the roughness that no turn can remove.
        offset = self.bending[:, first:] / root
        fixed = max(self.level.excess_roughness(self.roughness) - (offset**2).sum(), 0)
        estimate = (offset + root * step.reshape(r, size)[:, first:]).ravel()
        roots = np.tile(root, r)
        block = covariance.reshape(r, size, r, size)[:, first:, :, first:]
        block = smoothing * roots[:, None] * block.reshape(len(roots), len(roots)) * roots
        return best_factor(block, np.sqrt(smoothing) * estimate, NEAR, smoothing * fixed)


class PriorChart(Chart):
    """The same coordinates, where each column of loadings is Gaussian with lambda x `precision`."""

    def __init__(
        self, level: Level, roughness: np.ndarray, pooled: np.ndarray, precision: np.ndarray
    ) -> None:
        super().__init__(level, roughness, pooled)
        self.precision = precision
        scale = self.scale * self.free
        self.blocks = scale[:, :, None] * (self.frame.T @ precision @ self.frame) * scale[:, None]

    def penalty(self) -> tuple[np.ndarray, np.ndarray]:
        slopes = self.level.loadings.T @ self.precision @ self.frame
        bending = self.curvature(slopes) * np.outer(self.free, self.free)
        return (slopes * self.scale * self.free).ravel(), linalg.block_diag(*self.blocks) + bending

    def _whitened(self, covariance: np.ndarray, smoothing: float) -> tuple[np.ndarray, np.ndarray]:
        """The map to coordinates whose sum of squares is the penalty, and their `covariance`."""
        values, vectors = np.linalg.eigh(smoothing * self.blocks)
        roots = vectors * np.sqrt(values.clip(0))[:, None] @ vectors.mT
        root = linalg.block_diag(*roots)[self.free.ravel()]
        return root, root @ covariance @ root.T

    def edf(self, covariance: np.ndarray, smoothing: float) -> float:
        shrinkage = np.linalg.eigvalsh(self._whitened(covariance, smoothing)[1])
        return float((1 - shrinkage.clip(0, 1)).sum())

    def smoothing_factor(self, covariance: np.ndarray, step: np.ndarray, smoothing: float) -> float:
        root, block = self._whitened(covariance, smoothing)
        here = np.eye(*self.scale.shape) * self.level.sds[:, None] / self.scale.diagonal()[:, None]
        return best_factor(block, root @ (here.ravel() + step), NEAR)
