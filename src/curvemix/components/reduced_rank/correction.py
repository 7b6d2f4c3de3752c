"""Give back to the variances the degrees of freedom that maximum likelihood spends on the fit."""

from __future__ import annotations

import numpy as np

from curvemix.components.reduced_rank.optimise import Solution

# No variance grows more than this, however little the mean leaves to estimate it from.
_MOST_GROWTH = 4.0


def corrected(solution: Solution) -> tuple[list[np.ndarray], float]:
    """Each level's loadings, on the scale of `solution`'s, and a factor for the noise variance.

    The data give information J about a unit's scores, and the mean's error takes D of it. One
    scoring step towards REML multiplies their covariance by I + (J - D)^-1 - J^-1. For n complete
    curves and p columns, that turns the divisor n into n - p.
    """
    posterior = solution.posterior
    parts, sums, scores = posterior.parts, posterior.problem.sums, posterior.scores
    r, (n, p) = parts.root.shape[1], sums.x.shape
    by_participant = parts.shared_x.reshape(len(sums.sizes), r, p * len(sums.pooled))
    loadings, spent, absorbed = [], 0.0, 0.0
    for index, level in enumerate(solution.levels):
        own = slice(r, None) if index else slice(r)
        units = np.arange(n) if index else sums.starts
        unit = np.eye(level.rank)
        information = len(units) * unit - scores.covariances[units, own, own].sum(axis=0)
        taken = np.zeros_like(unit)
        step = max(1, 2**21 // (by_participant.shape[2] * (r + level.rank + 1)))
        for start in range(0, len(units) if level.rank else 0, step):
            rows = units[start : start + step]
            owners = np.searchsorted(sums.starts, rows, side="right") - 1
            # How the predicted scores move with the mean's coefficients.
            slopes = scores.shared[rows][:, :, own].mT @ by_participant[owners]
            if index:
                direct = sums.x[rows, None, :, None] * parts.gain[rows, :, None, :]
                slopes += direct.reshape(slopes.shape)
            taken += np.tensordot(slopes @ posterior.covariance, slopes, ([0, 2], [0, 2]))
        values, vectors = np.linalg.eigh(information)
        seen = values > 1e-6 * len(units)
        whiten = vectors[:, seen] / np.sqrt(values[seen])
        shares, turn = np.linalg.eigh(whiten.T @ taken @ whiten)
        shares, whiten = np.clip(shares, 0, 1 - 1 / _MOST_GROWTH), whiten @ turn
        growth, axes = np.linalg.eigh(len(units) * whiten * (shares / (1 - shares)) @ whiten.T)
        loadings.append(level.loadings @ (axes * np.sqrt(np.minimum(1 + growth, _MOST_GROWTH))))
        spent += np.trace(information)
        absorbed += shares.sum() + level.rank * (level.rank + 1) / 2
    if not posterior.profiled:
        return loadings, 1.0
    left = sums.n_points - spent
    shapes = max(posterior.mean_edf + sum(solution.edf) - absorbed, 0)
    penalty = posterior.value - posterior.deviance
    return loadings, float(max((left - penalty) / max(left - shapes, left / _MOST_GROWTH), 1))
