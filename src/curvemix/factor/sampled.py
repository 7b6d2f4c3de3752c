"""What the units' own curves say of their covariance, without the model's assumptions about it.

The posterior takes the curves to be Gaussian and equally variable, and participants to differ only
by their few factors. Draws of the whole curves depend on that only where the data leave them open.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from curvemix.factor.gibbs.sums import Sums
from curvemix.factor.problem import Problem
from curvemix.linalg.batched import matrix_roots


@dataclass(frozen=True, eq=False)
class Sampled:
    """Averages over draws of the curves."""

    covariances: tuple[np.ndarray, ...]
    """(channel x M, channel x M) between participants and within them; none for one level."""
    times: np.ndarray
    errors: dict[str, np.ndarray]
    """By source, the (channel, channel, time) jackknife errors of same-time covariances."""


def summarise(problem: Problem, draws: Iterable[np.ndarray]) -> Sampled:
    """From (channel, curve, M) draws of the curves' coefficients, less their mean."""
    sums, units = problem.sums, problem.units.codes
    times = np.linspace(*problem.span, 3 * problem.basis.size)
    basis, sizes = problem.basis.evaluate(times), np.bincount(units)
    order, starts = np.argsort(units), np.cumsum(sizes) - sizes

    def by_unit(curves: np.ndarray) -> np.ndarray:
        """(channel, channel, time, unit) sums of products."""
        values = basis @ curves[:, order].mT
        return np.add.reduceat(values[:, None] * values, starts, axis=-1)

    moments, variances = [], []
    for curves in draws:
        if sums.groups is None:
            variances.append({"total": _jackknifed(_changes(by_unit(curves), sizes))})
            continue
        means = sums.by_unit(curves.mT).mT / sizes[:, None]
        within, values = curves - means[:, units], basis @ means.mT
        moments.append(_analysis_of_variance(sums, means, within))
        own, df = by_unit(within), sizes - 1
        # Each unit's mean, less what its curves' own variation puts there.
        shared = values[:, None] * values - own.sum(axis=-1, keepdims=True) / df.sum() / sizes
        parts = {"between": _changes(shared, np.ones(len(sizes))), "within": _changes(own, df)}
        parts["total"] = parts["between"] + parts["within"]
        variances.append({source: _jackknifed(each) for source, each in parts.items()})
    errors = {s: np.sqrt(np.mean([own[s] for own in variances], axis=0)) for s in variances[0]}
    if not moments:
        return Sampled((), times, errors)
    # What is negative is dropped, along the principal axes of the curves.
    root = np.kron(np.diag(1 / problem.scale), np.linalg.qr(basis, "r"))
    back, (between, within) = np.linalg.pinv(root), np.mean(moments, axis=0)
    kept = matrix_roots(root @ between @ root.T) @ back.T
    return Sampled((kept.T @ kept, within), times, errors)


def _analysis_of_variance(sums: Sums, means: np.ndarray, within: np.ndarray) -> np.ndarray:
    """The covariances between units and within them, from their means and what those leave."""
    means, within = (np.hstack(list(own)) for own in (means, within))
    x = np.linalg.qr((sums.between_directions() @ sums.x[:, sums.first]).T)[0]
    means = means - x @ (x.T @ means)
    inner = within.T @ within / (len(within) - len(means))
    outer = means.T @ means / max(len(x) - x.shape[1], 1)
    return np.array([outer - inner * np.mean(1 / np.bincount(sums.units)), inner])


def _changes(totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """How far the ratio of the two sums moves when each unit, on the last axis, is deleted."""
    ratio = totals.sum(axis=-1, keepdims=True) / counts.sum()
    return np.asarray((totals - ratio * counts) / (counts.sum() - counts))


def _jackknifed(changes: np.ndarray) -> np.ndarray:
    return np.asarray((changes.shape[-1] - 1) * changes.var(axis=-1))
