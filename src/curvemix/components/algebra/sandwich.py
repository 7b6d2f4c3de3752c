"""Sandwich smoothing of the covariance of curves' coefficients (Xiao, Zipunnikov et al. 2016).

Coefficients are on modes with a mean square of 1 over J times, so white noise of variance v adds
v / J to each. That addition is called the *floor*. A smoother H is then diagonal. For moments S,
the components span the leading eigenvectors of H (S - floor) H. Within that span the covariance
is S - floor itself, so that smoothing does not shrink their variances.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg

# Values of the smoothing to scan, well under a factor of 2 apart.
_N_CANDIDATES = 60


@dataclass(frozen=True)
class Moments:
    """The second moments of coefficients that contain `floor`, on `df` degrees of freedom."""

    matrix: np.ndarray
    df: float
    floor: float


@dataclass(frozen=True)
class Smoothed:
    """A smoothed covariance, without the directions that noise alone could have produced."""

    smoothing: float
    sandwich_values: np.ndarray
    """The leading eigenvalues of the sandwich, whose eigenvectors give the span."""
    values: np.ndarray
    vectors: np.ndarray
    """(K, R), by decreasing value."""
    threshold: float
    """The largest value that noise would be expected to reach."""

    @property
    def root(self) -> np.ndarray:
        return self.vectors * np.sqrt(self.values)


def noise_edge(dimension: float, df: float) -> float:
    """A bound that the top eigenvalue of unit white noise's sample covariance seldom passes."""
    return float((np.sqrt(df) + np.sqrt(dimension) + 1) ** 2 / df)


def estimate_floor(
    matrix: np.ndarray, df: float, beyond: float, beyond_df: float, n_times: int
) -> float:
    """The floor of `matrix`, given the sum of squares of coefficients `beyond` its modes.

    Both the roughest third of all directions, and all but the leading eigenvectors, hold noise and
    perhaps some signal. The second has more data, and is used unless the first is clearly lower.
    """
    size, most = len(matrix), 2 * n_times // 3
    rough_df = df * max(size - most, 0) + beyond_df
    rough = (df * matrix.diagonal()[most:].sum() + beyond) / rough_df
    if beyond_df > 4 * df * size:
        return float(rough)
    values = linalg.eigvalsh(matrix, check_finite=False)[::-1]
    floor, rank = rough, -1
    while True:
        count = int(np.count_nonzero(values > floor * noise_edge(size, df)))
        count = min(count, most, int(df) - 1, size - (beyond_df == 0))
        if count <= rank:
            break
        rank = count
        floor = (df * values[rank:].sum() + beyond) / ((df - rank) * (size - rank) + beyond_df)
    return float(rough if rough * (1 + 2 * np.sqrt(2 / rough_df)) < floor else floor)


def choose_smoothing(moments: Moments, roughness: np.ndarray) -> float:
    """Minimise Stein's estimate of the covariance's error, each entry in its own standard errors.

    Cross-validating single curves would smooth as much for a million curves as for ten, and a
    plain sum of squares would give up a weak, sharp component to polish the strongest one.
    """
    floor, positive = moments.floor, roughness[roughness > 0]
    if not len(positive):
        return 0.0
    spread = np.maximum(moments.matrix.diagonal(), floor)
    variance = floor * (spread[:, None] + spread - floor) / moments.df
    variance[np.diag_indices_from(variance)] *= 2
    evidence = (moments.matrix - floor * np.eye(len(spread))) ** 2 / variance

    def risks(logs: np.ndarray) -> np.ndarray:
        shrinkage = np.exp(logs)[:, None] * roughness
        kept, lost = 1 / (1 + shrinkage), shrinkage / (1 + shrinkage)
        # Entry (k, l) loses lost_k + kept_k lost_l; expanded so that nothing cancels.
        bias = lost**2 * evidence.sum(axis=1) + 2 * lost * kept * (lost @ evidence)
        return (bias + kept**2 * (lost**2 @ evidence)).sum(axis=1) + 2 * kept.sum(axis=1) ** 2

    logs = np.linspace(-np.log(positive.max()) - 12, 4 - np.log(positive.min()), _N_CANDIDATES)
    for _ in range(2):
        best = int(risks(logs).argmin())
        logs = np.linspace(logs[max(best - 1, 0)], logs[min(best + 1, len(logs) - 1)], 21)
    return float(np.exp(logs[risks(logs).argmin()]))


def smooth(
    signal: np.ndarray,
    moments: Moments,
    roughness: np.ndarray,
    smoothing: float | None,
    at_least: int = 0,
    share: float = 1,
) -> Smoothed:
    """Smooth `signal`, an unbiased covariance whose noise is that of `moments`.

    The first `at_least` directions are kept whenever their variance is positive. Only this `share`
    of the smoothing is applied.
    """
    if smoothing is None:
        smoothing = choose_smoothing(moments, roughness)
    kept = 1 / (1 + share * smoothing * roughness)
    threshold = moments.floor * (noise_edge(kept @ kept, moments.df) - 1)
    least = 1e-11 * np.trace(moments.matrix)
    lowest = least if at_least else max(threshold, least)
    values, vectors = linalg.eigh(
        signal * kept * kept[:, None], subset_by_value=(lowest, np.inf), check_finite=False
    )
    rank = max(int(np.count_nonzero(values > threshold)), at_least)
    span = vectors[:, len(values) - min(rank, len(values)) :]
    variances, turn = np.linalg.eigh(span.T @ signal @ span)
    order = np.flatnonzero(variances > least)[::-1]
    return Smoothed(
        smoothing, values[::-1][:rank], variances[order], span @ turn[:, order], threshold
    )
