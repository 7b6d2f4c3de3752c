"""The covariance of a new curve about the fitted mean, found by cross-validation.

The fitted covariance says that a curve varies only as the fitted ones did, so forecasts from it are
too sure. It is mixed with tapered copies of itself (Furrer and Bengtsson 2007) and with stationary
correlations. The weights maximise the likelihood of units that were left out of the fit (Hoffbeck
and Landgrebe 1996), and so allow for every estimate and choice that the fit made.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from curvemix.components.algebra.blup import LEAST_NOISE
from curvemix.components.algebra.eigen import covariance_root, spanned
from curvemix.components.algebra.nodes import interpolating
from curvemix.components.algebra.variance_weights import likeliest_weights
from curvemix.components.fit_error import error_root
from curvemix.components.folds import refits
from curvemix.components.model import ComponentModel, Inputs
from curvemix.errors import FitWarning, held_warnings, warn
from curvemix.linalg.bases import Basis
from curvemix.linalg.basis_choices import Cyclic, Fourier
from curvemix.linalg.batched import add_diagonal

# A longer curve is averaged over this many runs of points, which bounds the work.
_RUNS = 32
# Of the correlations, as shares of all the time: from a level to what the runs can show.
_RANGES = np.array([np.inf, 1, 1 / 3, 1 / 10, 1 / 30])
# A direction is dropped if an average curve's points hold under this share of the noise along it.
_NEGLIGIBLE = 0.01


@dataclass(frozen=True, eq=False)
class Predictive:
    """Per level, a (K, R) root of a covariance in `basis`, and its degrees of freedom."""

    basis: Basis
    roots: tuple[np.ndarray, ...]
    df: tuple[float, ...]


def calibrate(model: ComponentModel) -> Predictive | None:
    """None if the units are too few to refit the model without any of them."""
    mixture = _Mixture(model)
    with held_warnings():
        folds = [mixture.held_out(fit, sets) for fit, sets in refits(model)]
    if not folds:
        warn(
            "The model cannot be refitted without any of its units, so the limits of its curves "
            "are not calibrated, and can be far too narrow. Use fewer terms, or more curves.",
            FitWarning,
        )
        return None
    residuals = np.concatenate([own for own, _ in folds])
    parts = np.concatenate([own for _, own in folds], axis=1) if folds[1:] else folds[0][1]
    del folds
    noise = max(model.noise_variance, LEAST_NOISE * float(np.mean(residuals**2)))
    weights = np.r_[1, likeliest_weights(residuals, add_diagonal(parts[0], noise), parts[1:])]
    least = _NEGLIGIBLE * noise * mixture.basis.size / model.inputs.design.counts.mean()
    roots = []
    for level in mixture.parts(model):
        own, weights = np.split(weights, [len(level)])
        values, vectors = np.linalg.eigh(np.tensordot(own, level, 1))
        roots.append(vectors[:, values > least] * np.sqrt(values[values > least]))
    return Predictive(mixture.basis, tuple(roots), _degrees_of_freedom(model.inputs))


class _Mixture:
    """The covariances to mix, at nodes between which `basis` interpolates."""

    def __init__(self, model: ComponentModel) -> None:
        self._inputs, choice, span = model.inputs, model.inputs.basis, np.ptp(model.times)
        period = choice.period if isinstance(choice, Cyclic | Fourier) else None
        self.basis, self._nodes = interpolating(model.basis, model.times, 0 if period else _RUNS)
        lags = np.abs(self._nodes[:, None] - self._nodes)
        if period:
            lags = period / np.pi * np.abs(np.sin(np.pi * lags / period))
        # Matern's correlation with smoothness 3/2.
        scaled = np.sqrt(3) * lags / (span * _RANGES[:, None, None])
        self._tapers = (1 + scaled) * np.exp(-scaled)

    def parts(self, fit: ComponentModel) -> list[np.ndarray]:
        """Per level, (part, node, node). The very first is the fit's own error, of weight 1.

        Few held-out curves reach a thin end, so the shape of that error says where the fit is weak.
        """
        roots = [covariance_root(own) for own in fit.covariances]
        if fit.estimated is not None:
            roots[-1] = np.hstack([roots[-1], fit.estimated.beyond])
        nodes, tapers = self._nodes.clip(*fit.times[[0, -1]]), self._tapers
        functions = (spanned(fit.basis, root).evaluate(nodes) for root in roots)
        levels = [[*(f @ f.T * tapers), *tapers] for f in functions]
        error = error_root(fit, nodes)
        levels[0].insert(0, error @ error.T)
        sd = np.linalg.norm(error, axis=1)
        levels[-1].extend(np.outer(sd, sd) * tapers)
        return [np.array(level) for level in levels]

    def held_out(self, fit: ComponentModel, sets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(set, run) residuals from `fit`, and their (part, set, run, run) covariances.

        Each run is scaled to keep the noise's variance. Runs that a curve lacks are zero.
        """
        design, size = self._inputs.design, self.basis.size
        rows, n_runs = np.unique(sets[sets >= 0]), min(_RUNS, design.counts.max())
        # The last row stays zero, for the sets' -1.
        residuals = np.zeros((len(rows) + 1, n_runs))
        functions = np.zeros((*residuals.shape, size))
        blocks = design.data.blocks(design.responses, design.rows[rows])
        for block, times, (values,) in fit.mean.residuals(blocks, design.x[rows]):
            seen = ~np.isnan(values) & (times >= fit.times[0]) & (times <= fit.times[-1])
            runs = (seen.cumsum(axis=1) - 1) * n_runs // seen.sum(axis=1, keepdims=True).clip(1)
            cells = (runs + n_runs * np.arange(len(runs))[:, None])[seen]
            sizes = np.bincount(cells, minlength=len(runs) * n_runs)
            points = np.broadcast_to(np.arange(times.size).reshape(times.shape), seen.shape)[seen]
            shares = sparse.csr_array(
                (sizes[cells] ** -0.5, (cells, points)), (len(sizes), times.size)
            )
            sums = np.bincount(cells, values[seen], len(sizes)) / np.sqrt(sizes.clip(1))
            residuals[:-1][block] = sums.reshape(-1, n_runs)
            at_runs = shares @ self.basis.evaluate(times.ravel())
            functions[:-1][block] = at_runs.reshape(-1, n_runs, size)
        places = np.where(sets < 0, -1, np.searchsorted(rows, sets))
        functions = functions[places].reshape(len(sets), -1, size)
        flat = functions.reshape(-1, size)
        *shared, own = self.parts(fit)
        parts, width = np.concatenate([*shared, own]), functions.shape[1]
        found = np.empty((len(parts), len(sets), width, width))
        for part, out in zip(parts, found, strict=True):
            np.matmul((flat @ part).reshape(functions.shape), functions.mT, out=out)
        found[-len(own) :] *= np.kron(np.eye(sets.shape[1]), np.ones((n_runs, n_runs)))
        return residuals[places].reshape(len(sets), -1), found


def _degrees_of_freedom(inputs: Inputs) -> tuple[float, ...]:
    """As in an analysis of variance: columns that vary within participants count there."""
    x, units = inputs.design.x, inputs.units
    (n, p), n_units = x.shape, units.max() + 1
    x = x / np.linalg.norm(x, axis=0)
    varying = np.linalg.matrix_rank(x - x[np.unique(units, return_index=True)[1]][units], 1e-10)
    df = n_units - p + varying, n - n_units - varying
    return tuple(float(max(own, 1)) for own in df[: inputs.n_levels])
