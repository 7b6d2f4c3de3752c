"""How much evidence curves with filled gaps really hold.

A filled value carries only the share of its variance that the points around it predict. The
completed curves' information is too large by the rest, so their influence curves are too small.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from curvemix.inference.information import ridge_inverse
from curvemix.linalg.bases import Hats, Subspace
from curvemix.linalg.batched import summing_matrix
from curvemix.linalg.grids import evenly_chosen
from curvemix.linalg.regressors import Regressors
from curvemix.regression.influence import curve_moments
from curvemix.regression.mixed.elimination import Tier
from curvemix.regression.mixed.gaps import Gaps, Runs
from curvemix.regression.mixed.structure import Structure
from curvemix.regression.problem import Problem

_TABLE_POINTS = 256


def enlargement(
    problem: Problem,
    structure: Structure,
    roots: list[np.ndarray],
    gaps: Gaps,
    counts: np.ndarray,
    information: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """(window, p, p) the completed curves' information, over what is really known.

    `counts` are the (window, curve) observed points. `information` takes such an array of the
    curves' precisions to the (window, p, p) information about the columns.
    """
    times, nodes, n = problem.times, problem.support.nodes, counts.shape[1]
    full = Hats(nodes).project(times, np.ones((1, len(times)))).T
    seen, spectra = counts / full, [np.einsum("kab,kab->k", root, root) for root in roots]
    own = spectra[-1].sum()
    predicted = np.zeros(n)
    predicted[gaps.rows] = _predicted_share(
        problem, structure, spectra[-1], 1.0, gaps.runs, 1, len(gaps.rows)
    )
    precision = (seen + (1 - seen) * predicted * own / (own + 1 / full)) / (own + 1 / full)
    complete = information(np.broadcast_to(1 / (own + 1 / full), counts.shape))

    # Where all of a group's curves are missing, only its own random curve can be predicted.
    known = information(precision)
    for tier, spectrum in zip(structure.tiers[:-1], spectra, strict=False):
        members = summing_matrix(tier.codes, tier.n_levels, np.ones((n, 1)))
        absent = members @ counts.T == 0
        if absent.any():
            noise, cell = (1 + own) * tier.n_levels / n, len(times) / len(nodes)
            share = _predicted_share(
                problem, structure, spectrum, noise, Runs.of(absent), cell, len(absent)
            )
            share = (share @ absent / np.maximum(absent.sum(axis=0), 1))[:, None, None]
            lost = absent[tier.codes].T
            without = information(precision := precision * ~lost)
            restored = information(precision + lost / (own + 1 / full))
            known = without + share * (restored - without)
    return ridge_inverse(known) @ complete


def by_spline(problem: Problem, by_window: np.ndarray) -> np.ndarray:
    """(spline, p, p) the mean of the windows' matrices under each B-spline."""
    splines = problem.spectrum.modes.parent.evaluate(problem.times) + 1e-300
    windows = splines.T @ Hats(problem.support.nodes).evaluate(problem.times)
    return np.tensordot(windows / splines.sum(axis=0)[:, None], by_window, 1)


def enlarged(modes: Subspace, matrices: np.ndarray, influence: np.ndarray) -> np.ndarray:
    """(unit, p, K) influence curves, with each B-spline's part multiplied by its matrix."""
    local = matrices @ np.ascontiguousarray((influence @ modes.matrix.T).T)
    return np.ascontiguousarray(local.T) @ np.linalg.inv(modes.matrix).T


def unseen_variance(
    problem: Problem,
    structure: Structure,
    averages: list[np.ndarray],
    queries: list[Tier],
    t: np.ndarray,
) -> np.ndarray:
    """(query, time) relative error that predicted random curves owe to their groups' gaps.

    It is that of the model for one number a curve, with the tiers' `averages` as covariances.
    """
    hats, n = Hats(problem.support.nodes), len(problem.design.rows)
    counts = curve_moments(problem, Regressors(np.ones((n, 1)), np.zeros(1, int), np.eye(1)), hats)
    seen = counts[..., 0, 0].T / hats.project(problem.times, np.ones((1, len(problem.times))))
    residual, total = 1 + averages[-1][0, 0], np.zeros((len(queries[0].codes), hats.size))
    for tier, query, covariance in zip(structure.tiers[:-1], queries, averages, strict=False):
        members = summing_matrix(tier.codes, tier.n_levels, np.ones((n, 1)))
        observed, whole = (members @ each / residual for each in (seen, np.ones((n, 1))))
        values, axes = np.linalg.eigh(covariance)
        for value, axis in zip(values, axes.T, strict=True):
            lost = value / (1 + value * observed) - value / (1 + value * whole)
            total += np.square(query.weights @ axis)[:, None] * lost[query.codes]
    return total @ hats.evaluate(t).T


def _predicted_share(
    problem: Problem,
    structure: Structure,
    spectrum: np.ndarray,
    noise: float,
    runs: Runs,
    cell: float,
    size: int,
) -> np.ndarray:
    """(size,) share of a random curve's variance in each row's gaps that the rest predicts.

    The runs are in cells of `cell` points. The two sides of one combine as a Markov process's do.
    """
    t = evenly_chosen(problem.times, _TABLE_POINTS)
    rows, stride = structure.modes.evaluate(t), len(problem.times) / len(t)
    signal, half, noise = (rows * spectrum) @ rows.T, len(t) // 2, noise / stride
    root = np.linalg.cholesky(signal + (noise + 1e-10 * signal.max()) * np.eye(len(t)))
    left = 1 - np.square(root[half:, :half]).sum(axis=1) / (np.diag(signal)[half:] + 1e-300)

    lengths, kind = np.unique(runs.length, return_inverse=True)
    steps = lengths[:, None] * cell / stride * (np.arange(8) + 0.5) / 8
    ahead = np.maximum(np.interp(steps, 1 + np.arange(len(left)), left), 1e-12)
    between = 1 / (1 / ahead + 1 / ahead[:, ::-1] - 1)
    shares = 1 - np.where(runs.open_ended, ahead.mean(axis=1)[kind], between.mean(axis=1)[kind])
    total = np.bincount(runs.row, runs.length, size)
    return np.bincount(runs.row, shares * runs.length, size) / np.maximum(total, 1)
