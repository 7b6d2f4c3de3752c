"""Posterior means and SDs of whole curves, given whichever of their values were observed."""

from __future__ import annotations

import numpy as np

from curvemix.factor.gibbs.scores import Conditional
from curvemix.factor.gibbs.sums import Sums
from curvemix.factor.posterior import FactorModel
from curvemix.factor.remainder import integrate_out
from curvemix.linalg.chunks import WORK_CELLS
from curvemix.progress import Progress

# These give a posterior mean to 3% of its SD.
_MOST_DRAWS = 1000


def predict_points(
    model: FactorModel, sums: Sums, curve: np.ndarray, t: np.ndarray, remainder: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(channel, point) means and SDs, and the (channel, 1) noise's SD, in the data's units."""
    problem = model.problem
    coefficients, remainders = model.draws.coefficients, dict(model.remainders if remainder else {})
    if remainders and model.sharing is not None:
        (shared, remainders), level = model.sharing, slice(-model.ranks[-1], None)
        coefficients = coefficients.copy()
        coefficients[..., level, :] = coefficients[..., level, :] @ shared.mT
    noises, fitted = model.draws.variance.copy(), problem.sums
    for d, own in remainders.items():
        noises[..., d] = own.noise_variance
    for d, own in () if remainder else model.remainders.items():
        total = np.vdot(own.covariance, fitted.grams[0, d].sum(axis=-1))
        noises[..., d] += total / fitted.counts[0, d].sum()
    shrunk = integrate_out(sums, remainders)
    mean, covariance = _coefficient_moments(model, shrunk, coefficients, noises)
    for d, own in remainders.items():
        shrink, spread = own.condition(sums.curve_grams(d))
        pull = spread @ sums.products[0, d].T[..., None] / own.noise_variance
        mean[d] = (shrink.mT @ mean[d, :, :, None] + pull)[..., 0]
        covariance[d] = shrink.mT @ covariance[d] @ shrink + spread
    if model.cautious:
        precision = (
            np.moveaxis(sums.grams[0], -1, 1) / noises.mean(axis=(0, 1))[:, None, None, None]
        )
        covariance = _cautious(model, covariance, precision)
    estimate, variance = np.empty((2, len(mean), len(t)))
    step = max(1, WORK_CELLS // covariance[:, 0].size)
    for start in range(0, len(t), step):
        part = slice(start, start + step)
        basis = problem.basis.evaluate(t[part])
        estimate[:, part] = np.vecdot(mean[:, curve[part]], basis)
        variance[:, part] = np.vecdot(
            (covariance[:, curve[part]] @ basis[..., None])[..., 0], basis
        )
    scale, white = problem.scale[:, None], noises.mean(axis=(0, 1))[:, None]
    sds = np.sqrt(np.maximum(variance, 0)) * scale, np.sqrt(white) * scale
    return estimate * scale + problem.shift[:, None], *sds


def _cautious(model: FactorModel, covariance: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """The (channel, curve, M, M) posterior `covariance`, given the `precision` of curves' values.

    To predict is to regress on the k numbers that those values determine, with weights learnt from
    n curves. Its errors exceed the fitted ones, and generalised cross-validation says by how much.
    Curves are taken to vary that much more, which leaves alone what their own values fix.
    """
    (p, n), hats = model.problem.sums.x.shape, covariance @ precision
    own = np.einsum("dnkk->dn", hats)
    # Factors are learnt from all channels, and a remainder from its own, unless it is a process.
    k = np.maximum(
        np.minimum(own.sum(axis=0), sum(model.ranks)), own * (not model.problem.thins_out)
    )
    excess = np.square(n / np.maximum(n - p - k, 1))[..., None, None]
    return excess * np.linalg.solve(np.eye(hats.shape[-1]) + (excess - 1) * hats, covariance)


def _coefficient_moments(
    model: FactorModel, sums: Sums, coefficients: np.ndarray, noises: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The (channel, curve, M) mean of each curve's coefficients, and their covariance."""
    coefficients, noise = (part.reshape(-1, *part.shape[2:]) for part in (coefficients, noises))
    kept = np.arange(0, len(noise), -(-len(noise) // _MOST_DRAWS))
    rng, (p, n) = np.random.default_rng(model.schedule.seed), sums.x.shape
    channels, _, size = coefficients.shape[1:]
    mean, second = np.zeros((channels, n, size)), np.zeros((channels, n, size, size))
    step = max(1, WORK_CELLS // (n * coefficients[0].size))
    centre = np.zeros_like(mean)
    with Progress("Predicting", len(kept)) as advance:
        for chosen in np.split(kept, range(step, len(kept), step)):
            own = coefficients[chosen]
            conditional = Conditional(sums, own, noise[chosen], model.ranks)
            expected, drawn = (
                sums.x.T @ own[:, :, :p] + conditional.scores(source).mT[:, None] @ own[:, :, p:]
                for source in (None, rng)
            )
            # Squares are taken about a nearby centre, so that a large mean cannot swamp them.
            centre = expected[0] if chosen[0] == 0 else centre
            mean += (expected - centre).sum(axis=0) / len(kept)
            for part in (expected - centre, drawn - expected):
                part = np.ascontiguousarray(np.moveaxis(part, 0, -1))
                second += part @ part.mT / len(kept)
            advance(len(chosen))
    return centre + mean, second - mean[..., None] * mean[..., None, :]
