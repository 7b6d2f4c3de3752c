"""Cross-products of curves whose noise has correlation exp(-|s - t| / tau)."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from curvemix.linalg.bases import Basis
from curvemix.linalg.regressors import Points


@dataclass(frozen=True)
class SerialProducts:
    """Each curve's observed points in order, so that they can be whitened for any tau.

    The argument `memory` is log(tau).
    """

    columns: np.ndarray
    """(curve, point, column): the basis and then the response; zero in the padding."""
    gaps: np.ndarray
    """(curve, point) time since the previous point; infinite at the first and in the padding."""

    @classmethod
    def of(cls, blocks: Iterable[Points], counts: np.ndarray, basis: Basis) -> SerialProducts:
        columns, gaps = np.zeros(0), np.full((len(counts), counts.max()), np.inf)
        for rows, times, values, channels in blocks:
            if not columns.size:
                columns = np.zeros((*gaps.shape, len(channels) * basis.size + 1))
            observed = ~np.isnan(values)
            curve = np.arange(len(counts))[rows][np.nonzero(observed)[0]]
            place = (np.cumsum(observed, axis=1) - 1)[observed]
            t = np.broadcast_to(times, values.shape)[observed]
            plain = basis.evaluate(t)
            scaled = [plain if f is None else plain * f[observed, None] for f in channels]
            columns[curve, place] = np.column_stack([*scaled, values[observed]])
            gaps[curve, place] = np.where(place > 0, np.diff(t, prepend=0), np.inf)
        return cls(columns, gaps)

    def take(self, rows: np.ndarray) -> SerialProducts:
        return SerialProducts(self.columns[rows], self.gaps[rows])

    @property
    def bounds(self) -> tuple[float, float]:
        """From no correlation between any two points, to nearly perfect along a whole curve."""
        lengths = np.where(np.isfinite(self.gaps), self.gaps, 0).sum(axis=1)
        return float(np.log(self.gaps.min() / 20)), float(np.log(1000 * lengths.max()))

    def _lags(self, memory: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Correlation with the previous point, its derivative, and the innovation variance."""
        distance = np.minimum(self.gaps * np.exp(-memory), 300)
        correlation = np.where(distance < 300, np.exp(-distance), 0.0)
        return correlation, correlation * distance, -np.expm1(-2 * distance)

    def _innovations(self, correlation: np.ndarray) -> np.ndarray:
        innovations = self.columns.copy()
        innovations[:, 1:] -= correlation[:, 1:, None] * self.columns[:, :-1]
        return innovations

    def at(self, memory: float) -> tuple[np.ndarray, float]:
        """(curve, 1, column, column) whitened cross-products, and log|correlation matrix|."""
        correlation, _, variance = self._lags(memory)
        white = self._innovations(correlation) / np.sqrt(variance)[..., None]
        return (white.mT @ white)[:, None], float(np.log(variance).sum())

    def slope(self, memory: float, moments: np.ndarray) -> float:
        """Derivative of the log-determinant plus the cross-products weighted by `moments`."""
        correlation, change, variance = self._lags(memory)
        innovations = self._innovations(correlation)
        weighted = innovations @ moments[:, 0]
        square = np.einsum("ntu,ntu->nt", weighted, innovations)
        lagged = np.einsum("ntu,ntu->nt", weighted[:, 1:], self.columns[:, :-1])
        rate = 2 * change / variance
        return float(
            (rate * correlation * (square / variance - 1)).sum() - (rate[:, 1:] * lagged).sum()
        )

    def information(self, memory: float) -> float:
        """Roughly the criterion's second derivative, with the noise variance profiled out."""
        correlation, change, variance = self._lags(memory)
        return float(
            2 * (change**2 / variance).sum()
            + 4 * (correlation * change / variance).var() * variance.size
        )
