"""The independent units of a regression: their leverage and their influence."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from curvemix.design import Design, group_codes
from curvemix.errors import FitWarning, ModelError, warn
from curvemix.models.regression.problem import Problem
from curvemix.models.regression.record import Units
from curvemix.numerics.bases import SplineBasis
from curvemix.numerics.batched import matrix_roots
from curvemix.numerics.leverage import Leverage
from curvemix.numerics.mixed.elimination import summing_matrix
from curvemix.numerics.residuals import observed_blocks, project_blocks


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


def least_squares_roots(problem: Problem, units: Units) -> np.ndarray:
    """Roots of each unit's information about the columns when all points weigh the same."""
    x = problem.columns.x * np.sqrt(problem.design.counts)[:, None]
    if units.count == len(x):
        return x[np.argsort(units.codes), None]
    return matrix_roots(sum_by_unit(units, x, x))


def find_leverage(problem: Problem, units: Units, roots: np.ndarray, edf: np.ndarray) -> Leverage:
    """Add how each unit's presence varies over windows about as wide as the smoother."""
    centres, presence = problem.times[:1], np.ones((1, units.count))
    if not problem.complete.all():
        start, stop = problem.times[[0, -1]]
        # Many units need less correction, and make each window dearer.
        intervals = int(min(1.5 * edf.max(), len(problem.times) - 1, max(10, 6000 / units.count)))
        windows = SplineBasis(start, stop, intervals + 3)
        counts = problem.design.counts
        seen = project_blocks(observed_blocks(problem.blocks()), len(counts), windows).products
        seen = sum_by_unit(units, np.ones((len(counts), 1)), seen)[:, 0].T
        presence = seen[1:-1] / seen.sum(axis=0)
        used = presence.any(axis=1)
        centres, presence = np.linspace(start, stop, intervals + 1)[used], presence[used]
    leverage = Leverage(roots, centres, presence)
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
