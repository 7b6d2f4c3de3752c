"""Let a smooth covariance, whose variance is the same at all times, adapt to the data.

The random curves' second moments given the data vary over time, but lean on the smooth model
wherever a group is measured poorly: with two trials each, participants inherit their trials'
variance. So the leading modes get an unstructured covariance, fitted with the smooth one as a
prior that is worth a few groups, and the moments are moved to what that covariance gives.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from curvemix.linalg.mode_blocks import null_projector, regroup
from curvemix.regression.mixed.elimination import Removal, Reversal, Tier
from curvemix.regression.mixed.likelihood import Evaluation, Likelihood
from curvemix.regression.mixed.parts import CompletePart, GeneralPart
from curvemix.regression.mixed.posterior import Posterior
from curvemix.regression.mixed.short import ShortPart

_MODES, _STEPS, _PRIOR_GROUPS = 15, 20, 4.0
# The correction is learned from a sample of participants with about this many curves.
_MOST_CURVES, _FEWEST_PARTICIPANTS = 2000, 20


def adapted_moments(
    posterior: Posterior,
    tiers: list[Tier],
    links: list[np.ndarray],
    varying: np.ndarray,
    refit: bool,
) -> list[np.ndarray]:
    """Each tier's covariance over (term, mode), in the response's units.

    `links` marks the pairs of a tier's terms that may be correlated, and `varying` the fixed
    columns whose coefficient is not constant. Without `refit`, the moments are left as they are.
    """
    q, fit = posterior.n_modes, posterior.fit
    moments = [posterior.second_moment(a) * _spread(link, q) for a, link in enumerate(links)]
    if not refit:
        return moments
    chosen = _sample(posterior, tiers[-2])
    if fit.noiseless or not chosen.any():
        return moments
    m = min(q, _MODES)
    active = varying[:, None] | (np.arange(m) == 0)
    likelihood = _leading_likelihood(posterior, tiers, chosen, active, m)
    roots = [regroup(root[:m], 1)[0] for root in fit.roots]
    before, after = _refit(likelihood, roots, [_spread(link, m) for link in links], fit.scale)
    for a, link in enumerate(links):
        leading = np.flatnonzero(np.tile(np.arange(q) < m, len(link)))
        ridge = 1e-7 * (1 + np.trace(before[a])) * np.eye(len(leading))
        move = _balance(before[a] + ridge, after[a] + ridge) * _spread(link, m)
        moments[a][leading] = move @ moments[a][leading]
        moments[a][:, leading] = moments[a][:, leading] @ move
    return moments


def _spread(link: np.ndarray, n_modes: int) -> np.ndarray:
    return np.kron(link, np.ones((n_modes, n_modes)))


def _sample(posterior: Posterior, outer: Tier) -> np.ndarray:
    """Mask of the curves to use. It is empty if participants have so many that none is needed."""
    stride = -(-len(outer.groups) // _MOST_CURVES)
    if stride > 1 and outer.n_groups < stride * _FEWEST_PARTICIPANTS:
        return np.zeros(len(outer.groups), bool)
    # Ranked by their own data, so that neither their order nor their labels matter.
    size = np.bincount(outer.groups, np.square(posterior.pulls).sum(axis=1))
    return (np.argsort(np.argsort(size)) % stride == stride // 2)[outer.groups]


def _leading_likelihood(
    posterior: Posterior, tiers: list[Tier], chosen: np.ndarray, active: np.ndarray, m: int
) -> Likelihood:
    """The chosen curves' residuals in the first m random modes; the others count as noise."""
    fit, rows, pieces = posterior.fit, [], []
    for part in fit.likelihood.parts:
        own = np.flatnonzero(chosen[part.rows])
        if not len(own):
            continue
        fitted = part.tiers[-1].weights[own] @ fit.coefficients
        rows.append(part.rows[own])
        if isinstance(part, GeneralPart | ShortPart):
            grams = part.grams[own]
            if isinstance(part, GeneralPart) and part.serial and fit.memory is not None:
                grams = part.serial.take(own).at(fit.memory)[0]
            grams = grams[:, :, posterior.span]
            products = grams[..., -1:] - grams[..., : fitted.shape[1]] @ fitted[:, None, :, None]
            grams = np.concatenate([grams[..., posterior.span], products], axis=-1)
            if posterior.n_modes > m:
                sd = np.sqrt(sum(np.square(root[m:]).sum(axis=(1, 2)) for root in fit.roots))
                rest = Removal.of(grams[:, :, m:, m:-1], np.diag(sd)[None]).spread
                grams = grams[:, :, :m] - grams[:, :, :m, m:-1] @ rest @ grams[:, :, m:]
            pieces.append(np.delete(grams[:, 0], slice(m, -1), axis=-1))
        else:
            assert isinstance(part, CompletePart)
            products = (part.products[own] - fitted * part.energy)[:, :m, None]
            diagonal = np.broadcast_to(np.diag(part.energy[:m]), (len(own), m, m))
            pieces.append(np.concatenate([diagonal, products], axis=-1))
    curves, span = np.concatenate(rows), slice(0, m)
    grams = np.zeros((len(curves), 1, m + 1, m + 1))
    grams[:, 0, :m] = np.concatenate(pieces)
    grams[:, 0, m, :m] = grams[:, 0, :m, m]
    small = GeneralPart(curves, [replace(t.take(curves), span=span) for t in tiers], grams, span)
    normal = small.reduce().pairs[(len(tiers) - 1,) * 2][0]
    return Likelihood([small], fit.likelihood.n_points, null_projector(normal, active))


def _refit(
    likelihood: Likelihood, roots: list[np.ndarray], links: list[np.ndarray], scale: float
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Relative second moments given the data, under the `roots` and under the refitted covariance.

    Each step minimises a bound on the penalised criterion (Zhou, Hu, Zhou and Lange, 2019), in
    coordinates where the prior is the identity.
    """
    ratios, history = [np.eye(len(root)) for root in roots], []
    for _ in range(_STEPS):
        factors = [root @ _power(ratio, 0.5) for root, ratio in zip(roots, ratios, strict=True)]
        fit = Evaluation(likelihood, [factor[None] for factor in factors])
        reversals = fit.reverse(spread=1, weight=1 / scale, complete=False)[0][0]
        history.append(list(map(_second_moment, factors, reversals, links)))
        ratios = list(map(_step, ratios, roots, reversals, links))
    return history[0], history[-1]


def _second_moment(root: np.ndarray, reversal: Reversal, link: np.ndarray) -> np.ndarray:
    prior = root @ root.T
    return (prior - prior @ reversal.gradient[0] @ prior / reversal.counts.sum()) * link


def _step(ratio: np.ndarray, root: np.ndarray, reversal: Reversal, link: np.ndarray) -> np.ndarray:
    precision = root.T @ reversal.total_precision[0] @ root * link
    scatter = precision - root.T @ reversal.gradient[0] @ root * link
    return _balance(
        precision + _PRIOR_GROUPS * np.linalg.inv(ratio),
        ratio @ scatter @ ratio + _PRIOR_GROUPS * np.eye(len(ratio)),
    )


def _balance(inner: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The positive definite T for which T inner T = target."""
    half, undo = _power(inner, 0.5), _power(inner, -0.5)
    return undo @ _power(half @ target @ half, 0.5) @ undo


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 1e-16 * values[-1]) ** exponent) @ vectors.T
