"""What each independent unit contributes to a least-squares fit: its scores and its information."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from curvemix.errors import FitWarning, ModelError, first_few, warn
from curvemix.inference.infer import Sample
from curvemix.inference.jackknife import Information, ridge_inverse
from curvemix.inference.sign_flips import LocalFit, pools
from curvemix.linalg.bases import Basis, Hats
from curvemix.linalg.batched import add_diagonal, summing_matrix
from curvemix.linalg.grids import evenly_chosen, nearest
from curvemix.linalg.mode_blocks import multiply
from curvemix.linalg.regressors import Outer, Points, Regressors, times
from curvemix.regression.problem import Problem
from curvemix.terms import Units
from curvemix.terms.fill_error import fill_pulls

# Among more units with complete curves, leverage is too small for its changes over time to count.
_MANY_UNITS = 300
# Irregular curves have their pulls computed at this many of their times.
_PULLED_TIMES = 1000


def sum_by_unit(codes: np.ndarray, scores: np.ndarray | Outer) -> np.ndarray:
    """Sums along the first axis, from curves to units."""
    count = int(codes.max()) + 1
    if count == len(codes) and (np.diff(codes) > 0).all():
        return _expanded(scores)
    if isinstance(scores, Outer):
        summed = summing_matrix(codes, count, scores.weights) @ scores.values
        return summed.reshape(count, scores.weights.shape[1], -1)
    summed = summing_matrix(codes, count, np.ones((len(codes), 1))) @ scores.reshape(len(codes), -1)
    return summed.reshape(count, *scores.shape[1:])


def _expanded(scores: np.ndarray | Outer) -> np.ndarray:
    return scores.expanded() if isinstance(scores, Outer) else scores


def curve_moments(problem: Problem, regressors: Regressors, windows: Basis) -> np.ndarray:
    """(window, curve, channel, channel) sums, or one window for all if times do not differ."""
    if problem.linearised or not problem.complete.all():
        return regressors.moments(problem.points(), windows)
    if not regressors.varying:
        counts = np.full(len(problem.design.rows), float(len(problem.times)))
        return times(counts, problem.weights)[None, :, None, None]
    return regressors.moments(
        problem.points(), windows if problem.units.count <= _MANY_UNITS else None
    )


def unit_information(problem: Problem, windows: Basis) -> Information:
    regressors, units = problem.columns.regressors, problem.units
    moments = curve_moments(problem, regressors, windows)
    return Information(
        regressors.loadings, moments, units.codes, units.count, problem.design.weights
    )


def checked_information(problem: Problem) -> Information:
    """In the windows of the problem's `support`."""
    information = unit_information(problem, Hats(problem.support.nodes))
    check_units(problem, problem.units, information)
    return information


def fill_scores(problem: Problem, coefficients: np.ndarray, basis: Basis) -> np.ndarray:
    """(curve, p, function) what each adds to the scores, through the covariance that fills gaps."""
    t = (
        problem.times
        if problem.design.data.grid is not None
        else evenly_chosen(problem.times, _PULLED_TIMES)
    )
    curves = problem.columns.transform @ coefficients @ problem.spectrum.modes.evaluate(t).T
    pulls = fill_pulls(problem.design, curves, t)

    def pulled(block: Points) -> Points:
        places = np.broadcast_to(nearest(t, block.times), block.y.shape)
        own = np.take_along_axis(pulls[block.rows], places, 1)
        return block._replace(y=times(own, block.channels[0]) + 0 * block.y)

    scores = _expanded(problem.columns.regressors.scores(map(pulled, problem.points()), basis))
    return np.asarray(scores.mean(axis=0) - scores)


def local_least_squares(
    problem: Problem, coefficients: np.ndarray, estimate: np.ndarray, pool: np.ndarray | None
) -> LocalFit:
    """The regressions local to the bins, as a step from these coefficients.

    The `estimate` says how much filled gaps matter. `pool` gives each unit's row, if other
    responses' scores must have the same ones.
    """
    bins, codes = problem.bins, problem.units.codes
    residuals = problem.residual_points(coefficients)
    scores = problem.columns.regressors.scores(residuals, bins)
    if problem.design.filled:
        scores = _expanded(scores) + fill_scores(problem, estimate, bins)
    if pool is None:
        sizes = np.square(scores.values if isinstance(scores, Outer) else scores)
        pool = pools(np.bincount(codes, sizes.reshape(len(codes), -1).sum(axis=1)))
    information = unit_information(problem, bins)
    alike, starts = len(information.moments) == 1, np.searchsorted(problem.times, bins.starts)
    return LocalFit(
        problem.unshifted(coefficients) @ problem.bin_rows.T,
        sum_by_unit(pool[codes], scores),
        np.add.reduceat(problem.sums.xx, starts) if alike else information.total,
        information.merged(pool),
        np.arange(bins.size) * (not alike),
    )


def local_first_stage(
    problem: Problem,
    coefficients: np.ndarray,
    sample: Sample,
    residuals: Callable[[], Iterator[Points]] | None,
    pool: np.ndarray | None = None,
) -> LocalFit:
    """A mixed model's first stage, which no penalty or coding affects, averaged within the bins.

    To it is added what the `residuals` hold beyond the basis. Else the basis' ringing around one
    effect would pass for another.
    """
    information, rows = sample.information, problem.bin_rows
    assert information is not None
    if not problem.family.gaussian:
        # Under the first stage's penalty the influences do not sum to zero. A step by their sum
        # must end at the estimate, whose spread they describe, and not beyond it.
        coefficients = coefficients - sample.influence.sum(axis=0)
    if pool is None:
        pool = pools(np.einsum("gpk,gpk->g", sample.influence, sample.influence))
    window = problem.support.nearest(problem.bins.starts) % len(information.moments)
    total, influence = information.total[window], sum_by_unit(pool, sample.influence) @ rows.T
    if residuals is not None:
        influence += _beyond_the_basis(problem, residuals, pool[problem.units.codes])
    scores = (total @ np.ascontiguousarray(influence.T)).T
    return LocalFit(coefficients @ rows.T, scores, total, information.merged(pool), window)


def _beyond_the_basis(
    problem: Problem, residuals: Callable[[], Iterator[Points]], codes: np.ndarray
) -> np.ndarray:
    """(unit, p, bin) influence on least squares in the bins, less that on it in the basis."""
    regressors, normal = problem.columns.regressors, problem.equations.normal
    binned, smooth = (
        sum_by_unit(codes, regressors.scores(residuals(), basis))
        for basis in (problem.bins, problem.spectrum.modes)
    )
    total = np.add.reduceat(problem.sums.xx, np.searchsorted(problem.times, problem.bins.starts))
    inverse = np.linalg.inv(add_diagonal(normal, 1e-9 * normal.max()))
    return (ridge_inverse(total) @ binned.T).T - multiply(inverse, smooth) @ problem.bin_rows.T


def check_units(problem: Problem, units: Units, information: Information) -> None:
    """Refuse a model that leaves no variation between units, and name what rests on one."""
    transform, names = problem.columns.transform, np.array(problem.design.columns)
    lone = information.lone_directions
    if units.count < 3 or lone.shape[1] >= len(names):
        raise ModelError(
            f"The model leaves no variation between the {units.count} independent units "
            f"({units.name}) from which to estimate its errors. Use fewer terms that differ "
            "between them, or add more of them.",
            code="too_few_units",
        )
    variances = np.einsum("ap,pq,aq->a", transform, information.overall.inverse[0], transform)
    resting = np.square(transform @ lone).sum(axis=1) > 1e-6 * variances
    if resting.any():
        warn(
            f"A single unit ({units.name}) determines {first_few(names[resting])}, as the only "
            "member of a level does, so nothing is claimed there. Merge that level with another.",
            FitWarning,
        )
