"""How a curve predictor is read, and which directions of its coefficient it identifies."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from curvemix.linalg.bases import Basis, Subspace
from curvemix.linalg.basis_choices import BasisChoice
from curvemix.linalg.grids import trapezoid_weights
from curvemix.linalg.knots import subdivided
from curvemix.terms.integral_request import observed_times
from curvemix.terms.integrals import ROUNDED_AWAY, Integral, identified
from curvemix.terms.outcome import Predictor

# As many as a coefficient of fosr starts with.
_SIZE = 30
# With fewer, a spline could swing unseen between the nodes of the trapezoid rule.
_NODES_PER_FUNCTION = 1.5
# Curves are a few shapes plus error if their variances fall this many times, straight to the noise.
_CLIFF = 10


def learn_predictor(choice: BasisChoice, predictor: Predictor) -> Integral:
    """Integrals against the combinations of splines in which the curves really vary."""
    name, data, rows = predictor.variable, predictor.data, predictor.rows
    times = observed_times(data, name, rows)
    basis = choice.on(times, max(min(_SIZE, predictor.room, len(times)), 4))
    nodes = subdivided(times, np.ptp(times) / (_NODES_PER_FUNCTION * basis.size))
    every = _orthonormal(basis, nodes)
    unread = Integral(name, nodes, np.zeros(len(nodes)), None, every)
    whole = unread.read(data, rows, times, predictor.columns, predictor.curves)
    columns, noise = _columns_and_noise(whole, predictor)
    kept = identified(name, columns, predictor.covariates)
    kept = kept[:, : _count_real(columns @ kept, noise, predictor.covariates)]
    whole = replace(whole, functions=Subspace(basis, every.matrix @ kept, str(basis)))
    whole.warn_if_few()
    return whole


def penalty_root(integral: Integral) -> np.ndarray:
    """(rank, function) R, where R'R is the least roughness of a curve with that identified part.

    The part itself may wiggle where the whole curve is smooth, so its own roughness would mislead.
    """
    parent = integral.functions.parent
    every = _orthonormal(parent, integral.nodes)
    values, axes = np.linalg.eigh(every.penalty)
    parts = axes.T @ np.linalg.pinv(every.matrix) @ integral.functions.matrix
    flat = parent.null_dimension if parent.penalty.any() else every.size
    # A level or slope that is mostly unidentified is held at zero (Scheipl and Greven 2016).
    _, shares, turn = np.linalg.svd(parts[:flat])
    rest = turn[np.count_nonzero(shares**2 > 1 / 2) :]
    _, spreads, turn = np.linalg.svd(parts[flat:] @ rest.T / np.sqrt(values[flat:, None]), False)
    return turn @ rest / spreads[:, None]


def _orthonormal(basis: Basis, nodes: np.ndarray) -> Subspace:
    """By the integrals' own rule, or an uneven grid would leave its mark on the coefficient."""
    values, axes = np.linalg.eigh(basis.grams(nodes, trapezoid_weights(nodes)[None])[0])
    seen = values > ROUNDED_AWAY * values[-1]
    return Subspace(basis, axes[:, seen] / np.sqrt(values[seen]), str(basis))


def _columns_and_noise(whole: Integral, predictor: Predictor) -> tuple[np.ndarray, float]:
    """The (curve, function) integrals, and the most that white noise gives a direction's squares.

    The noise is what the orthonormal functions leave; the bound is Marchenko and Pastur's.
    """
    weights, n, size = trapezoid_weights(whole.nodes), len(predictor.rows), whole.functions.size
    functions = weights[:, None] * whole.functions.evaluate(whole.nodes)
    columns, energy = np.empty((n, size)), 0.0
    for part, values in whole.filled(predictor.data, predictor.rows):
        centred = values - whole.mean
        columns[part] = centred @ functions
        energy += np.einsum("nt,nt->t", centred, centred) @ weights
    spare = len(weights) - size
    noise = (energy - np.vdot(columns, columns)) / spare if spare else 0.0
    return columns + whole.mean @ functions, noise * (1 + np.sqrt(size / n)) ** 2


def _count_real(directions: np.ndarray, noise: float, covariates: np.ndarray) -> int:
    """How many principal `directions` are more than error, such as rounding.

    Where the variances only fade into the `noise`, the faint ones hold real variation too.
    """
    span = np.linalg.qr(covariates)[0]
    squares = np.square(directions - span @ (span.T @ directions)).sum(axis=0)
    # The bound is asymptotic, so a sample can pass it a little.
    cliffs = (squares[1:] < 2 * noise) & (squares[:-1] > _CLIFF * squares[1:])
    return int(cliffs.argmax()) + 1 if cliffs.any() else len(squares)
