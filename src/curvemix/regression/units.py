"""The independent units of a regression: their leverage and their influence."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from curvemix.errors import FitWarning, ModelError, warn
from curvemix.inference.leverage import Leverage
from curvemix.linalg.bases import SplineBasis
from curvemix.linalg.batched import cholesky_roots, matrix_roots
from curvemix.linalg.regressors import Outer, Regressors
from curvemix.regression.mixed.elimination import summing_matrix
from curvemix.regression.problem import Problem
from curvemix.regression.record import Units
from curvemix.terms import Design, group_codes

_MOST_UNITS_BY_WINDOW = 300


def find_units(design: Design, cluster: str | Sequence[str] | None) -> Units:
    """The outermost random factor's levels, the groups that `cluster` names, or the curves."""
    if design.random:
        outer = min(design.random, key=lambda factor: len(factor.levels))
        return Units(outer.factor, outer.codes, len(outer.levels))
    if cluster is None:
        return Units("curve", np.arange(len(design.rows)), len(design.rows))
    codes, levels = group_codes(design, cluster)
    return Units(cluster if isinstance(cluster, str) else ":".join(cluster), codes, len(levels))


def sum_by_unit(units: Units, weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(unit, a, b) sums of the outer products of (curve, a) weights and (curve, b) values."""
    summed = summing_matrix(units.codes, units.count, weights) @ values
    return summed.reshape(units.count, weights.shape[1], -1)


def total_by_unit(units: Units, values: np.ndarray) -> np.ndarray:
    """Sums along the first axis, from curves to units."""
    if units.count == len(values) and (np.diff(units.codes) > 0).all():
        return values
    total = sum_by_unit(units, np.ones((len(values), 1)), values.reshape(len(values), -1))
    return total.reshape(-1, *values.shape[1:])


def unit_scores(units: Units, scores: np.ndarray | Outer) -> np.ndarray | Outer:
    """Sum curves' scores by unit."""
    if not isinstance(scores, Outer):
        return total_by_unit(units, scores)
    if units.count < len(units.codes):
        return sum_by_unit(units, *scores)
    return Outer(*(total_by_unit(units, factor) for factor in scores))


def least_squares_leverage(problem: Problem, units: Units, edf: np.ndarray) -> Leverage:
    """Leverage when no allowance is made for correlation."""
    regressors = problem.columns.regressors
    if not regressors.varying:
        windows, seen = _presence(problem, units, edf)
        x = problem.columns.x * np.sqrt(seen.sum(axis=1))[:, None]
        if units.count == len(x):
            return _leverage(units, x[np.argsort(units.codes), None], windows, seen)
        return _leverage(units, matrix_roots(sum_by_unit(units, x, x)), windows, seen)
    if units.count > _MOST_UNITS_BY_WINDOW:
        windows, seen = _presence(problem, units, edf)
        whole = regressors.information(problem.points(), None)[:, 0]
        return _leverage(units, cholesky_roots(total_by_unit(units, whole)), windows, seen)
    # A few curves can dominate a functional predictor at one time, and others at another.
    windows = _windows(problem, units, edf)
    local = total_by_unit(units, regressors.information(problem.points(), windows))
    roots = cholesky_roots(local.sum(axis=1))
    local = local[:, 1:-1].swapaxes(0, 1)
    used = local.any(axis=(1, 2, 3))
    centres = np.linspace(windows.start, windows.stop, len(local))[used]
    presence = np.ones((len(centres), units.count))
    return _checked(units, Leverage(roots, centres, presence, cholesky_roots(local[used])))


def find_leverage(problem: Problem, units: Units, roots: np.ndarray, edf: np.ndarray) -> Leverage:
    """Add to the roots of each unit's information how its presence varies over time."""
    return _leverage(units, roots, *_presence(problem, units, edf))


def _windows(problem: Problem, units: Units, edf: np.ndarray) -> SplineBasis:
    """Weights about as wide as the smoother. Many units need fewer, and make each dearer."""
    intervals = min(1.5 * edf.max(), len(problem.times) - 1, max(10, 6000 / units.count))
    return SplineBasis(problem.times[0], problem.times[-1], max(int(intervals), 1) + 3)


def _presence(
    problem: Problem, units: Units, edf: np.ndarray
) -> tuple[SplineBasis | None, np.ndarray]:
    """Windows, unless all times are alike, and the (curve, window) weight of points in each."""
    counts = problem.design.counts
    if problem.complete.all() and not problem.linearised:
        return None, counts[:, None].astype(float)
    windows = _windows(problem, units, edf)
    ones = Regressors.plain(np.ones((len(counts), 1)))
    return windows, ones.information(problem.points(), windows)[..., 0, 0]


def _leverage(
    units: Units, roots: np.ndarray, windows: SplineBasis | None, seen: np.ndarray
) -> Leverage:
    if windows is None:
        return _checked(units, Leverage(roots, np.zeros(1), np.ones((1, units.count))))
    seen = total_by_unit(units, seen).T
    presence = seen[1:-1] / np.maximum(seen.sum(axis=0), 1e-300)
    used = presence.any(axis=1)
    centres = np.linspace(windows.start, windows.stop, len(used))[used]
    return _checked(units, Leverage(roots, centres, presence[used]))


def _checked(units: Units, leverage: Leverage) -> Leverage:
    alone = leverage.saturated
    if alone.all():
        raise ModelError(
            f"The model leaves no variation between the {units.count} independent units "
            f"({units.name}) from which to estimate its errors. Use fewer terms that differ "
            "between them (and none that names them), or add more of them.",
            code="too_few_units",
        )
    if alone.any():
        warn(
            f"{alone.sum()} of the {units.count} units ({units.name}) each determine a coefficient "
            "alone, as the only member of a level does. Their variance is taken from the others.",
            FitWarning,
        )
    return leverage
