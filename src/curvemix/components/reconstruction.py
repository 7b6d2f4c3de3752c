"""Curves predicted from their observed points, with pointwise limits and simultaneous bands.

Times are shared, or (curve, time). Each function returns a (4, curve, time) array: the estimate,
its standard error, and the half-widths of the limits and of the band. With `noise`, these are for
new observations.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from curvemix.components.algebra.blup import Posterior
from curvemix.components.algebra.tube import standard_errors_and_critical
from curvemix.components.fit_error import FitError
from curvemix.components.model import ComponentModel
from curvemix.components.predictive import Predictive
from curvemix.components.reach import Reach
from curvemix.components.scores import Components, Sample


class _Piece(NamedTuple):
    """A batch of curves. Arrays are (participant, curve, ...)."""

    rows: np.ndarray
    times: np.ndarray
    functions: np.ndarray
    posterior: Posterior
    estimate: np.ndarray
    omitted: np.ndarray
    """What the components that are left out would add to the estimate."""


def given_fit(
    components: Components, sample: Sample, times: np.ndarray, level: float, noise: bool
) -> np.ndarray:
    """With the mean and covariances taken as known."""
    return _normal(components, None, sample, times, level, noise)


def reconstruct(
    components: Components,
    predictive: Predictive | None,
    sample: Sample,
    times: np.ndarray,
    level: float,
    noise: bool = False,
) -> np.ndarray:
    """Allowing for the error of the fit: by `predictive`, or without one, to first order."""
    model = components.model
    if predictive is None:
        if model.estimated is None:
            return _normal(components, FitError(components), sample, times, level, noise)
        # To a curve, the mean's error is one more random function, which its points reveal.
        wider = Components(model, model.estimated.mean_error)
        error = FitError(Components(model.estimated.components))
        return _normal(wider, error, sample, times, level, noise)
    basis, covariances = predictive.basis, tuple(root @ root.T for root in predictive.roots)
    ranks = (basis.size,) * len(covariances)
    mixed = replace(model, basis=basis, covariances=covariances, ranks=ranks, estimated=None)
    white, anew = noise * model.noise_variance, replace(sample, products=None)
    # All the units inform a process that has no spread, wherever they stop.
    steady = model.estimated is not None and not model.estimated.has_spread
    reach = Reach(()) if steady else model.inputs.reach
    out = _student(Components(mixed), predictive.df, reach, anew, times, level, white)
    if _rank_is_chosen(model):
        # The estimate keeps to those components, and its limits grow by what they leave out.
        whole, se = out[0].copy(), out[1].copy()
        for piece in _pieces(components, sample, times):
            out[0, piece.rows] = piece.estimate
        out[1:] *= np.divide(np.hypot(se, whole - out[0]), se, np.ones_like(se), where=se > 0)
    return out


def _rank_is_chosen(model: ComponentModel) -> bool:
    return model.inputs.pve is not None or any(model.inputs.n_components)


def _pieces(
    components: Components, sample: Sample, times: np.ndarray, width: int = 0
) -> Iterator[_Piece]:
    """The estimate has the reported components; with a process all, unless the user chose."""
    model, size = components.model, components.functions.size
    kept = np.isin(np.arange(size), np.r_[np.arange(components.n_mean), *components.reported])
    kept |= model.estimated is not None and not _rank_is_chosen(model)
    shared = components.at(times) if times.ndim == 1 else None
    cells = times.shape[-1] * max(size, width * (shared is None), 1)
    for batch, posterior in components.posteriors(sample, cells, shared is not None):
        rows = batch.rows
        own = times if times.ndim == 1 else times[rows]
        functions = components.at(own) if shared is None else shared
        flat = times if times.ndim == 1 else times[rows.ravel()]
        centre = model.mean.basis.combine(flat, sample.x[rows.ravel()] @ model.mean.coefficients)
        parts = np.stack([posterior.mean * kept, posterior.mean * ~kept], axis=-1)
        estimate, omitted = np.moveaxis(functions @ parts, -1, 0)
        estimate = centre.reshape(estimate.shape) + estimate
        yield _Piece(rows, own, functions, posterior, estimate, omitted)


def _student(
    components: Components,
    df: tuple[float, ...],
    reach: Reach,
    sample: Sample,
    times: np.ndarray,
    level: float,
    noise: float,
) -> np.ndarray:
    """Each level's share of the variance has the t quantile of its own `df` (Banerjee 1961).

    Those fall with the number of units that reach a time, except for the noise.
    """
    out = np.empty((4, len(sample.rows), times.shape[-1]))
    # The mean errs more for a curve with unusual covariates, as in a regression.
    x = components.model.inputs.design.x
    leverage = (np.linalg.solve(np.linalg.qr(x).R.T, sample.x.T) ** 2).sum(axis=0)
    growth = np.sqrt((1 + leverage) / (1 + x.shape[1] / len(x)))
    for rows, own, functions, posterior, estimate, _ in _pieces(components, sample, times):
        errors = functions @ posterior.root
        sd, critical = standard_errors_and_critical(errors, level, (noise, 0))
        shared = errors[..., : components.n_shared]
        between = np.vecdot(shared, shared)
        out[0, rows] = estimate
        out[1, rows] = sd
        for place, tail in enumerate([(1 - level) / 2, special.ndtr(-critical)], 2):
            outer, inner = (reach.critical(each, own, tail) ** 2 for each in (df[0], df[-1]))
            squares = (outer - inner) * between + inner * (sd**2 - noise)
            out[place, rows] = np.sqrt(squares + special.stdtrit(df[-1], tail) ** 2 * noise)
    out[1:] *= growth[:, None]
    return out


def _normal(
    components: Components,
    error: FitError | None,
    sample: Sample,
    times: np.ndarray,
    level: float,
    noise: bool,
) -> np.ndarray:
    """Errors are against the whole curve, so they include the components left out."""
    model, out = components.model, np.empty((4, len(sample.rows), times.shape[-1]))
    for piece in _pieces(components, sample, times, 0 if error is None else error.modes.size):
        mean, root = piece.posterior.mean, piece.posterior.root
        variance: np.ndarray | float = 0.0
        lagged: np.ndarray | float = 0.0
        if error is not None:
            if model.estimated is None:
                squares = mean**2 + (root**2).sum(axis=-1)
                variance, lagged = error.moments(piece.times, sample.x[piece.rows], squares)
            else:
                variance, lagged = error.component_moments(piece.times)
            root = np.sqrt(error.inflation) * root
        more = variance + noise * model.noise_variance, lagged
        sd, critical = standard_errors_and_critical(piece.functions @ root, level, more)
        se = np.hypot(sd, piece.omitted)
        out[:, piece.rows] = piece.estimate, se, -special.ndtri((1 - level) / 2) * se, critical * se
    return out
