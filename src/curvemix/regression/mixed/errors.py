"""The sampling error of a mixed model's fixed effects, with participants or items as the units."""

from __future__ import annotations

import numpy as np

from curvemix.inference.crossed import CrossedUncertainty
from curvemix.inference.leverage import Leverage
from curvemix.inference.uncertainty import Uncertainty
from curvemix.linalg.batched import matrix_roots
from curvemix.linalg.mode_blocks import multiply, regroup
from curvemix.linalg.regressors import Regressors
from curvemix.regression.mixed.elimination import Sweep, Tier
from curvemix.regression.mixed.likelihood import Evaluation
from curvemix.regression.mixed.parts import GeneralPart
from curvemix.regression.mixed.posterior import Posterior
from curvemix.regression.mixed.structure import Structure
from curvemix.regression.problem import Problem
from curvemix.regression.record import Units
from curvemix.regression.units import find_leverage, sum_by_unit, total_by_unit

# Where events are few, a robust variance is kept above this share of the model's.
_LEAST_SHARE = 0.3
# Less than without random curves, which are Gaussian and make much of the error less skewed.
_POOLED_SHARE = 0.65


def average_covariances(roots: list[np.ndarray], q: int) -> list[np.ndarray]:
    """Each tier's relative covariance between its terms, averaged over time."""
    return [regroup(root @ root.mT, q).sum(axis=0) for root in roots]


def mixed_uncertainty(
    problem: Problem,
    structure: Structure,
    fit: Evaluation,
    errors: str,
    units: Units,
    edf: np.ndarray,
) -> Uncertainty:
    """Errors of the first stage's coefficients: the model's own, or a sandwich."""
    posterior = Posterior(fit, structure.span, adjusted=True)
    model = fit.scale * fit.inverse
    least = None if problem.family.gaussian else _LEAST_SHARE * model
    if structure.crossed:
        return _crossed(problem, structure, posterior, edf, errors, least)
    leverage = _leverage(problem, structure, fit, list(range(len(structure.factors))), units, edf)
    if errors == "model":
        return Uncertainty(None, model, leverage)
    pieces = structure.tiers[-1].pieces
    scores = sum(sum_by_unit(units, x, posterior.pulls[:, span]) for span, x in pieces)
    influence = multiply(fit.inverse, np.asarray(leverage.correct(np.asarray(scores))))
    return Uncertainty(influence, None, leverage, least=least, pooled=_POOLED_SHARE)


def _crossed(
    problem: Problem,
    structure: Structure,
    posterior: Posterior,
    edf: np.ndarray,
    errors: str,
    least: np.ndarray | None,
) -> CrossedUncertainty:
    """A sandwich for each factor, and one for the cells in which they meet."""
    fit, sandwiches = posterior.fit, []
    cells, n_effects = np.zeros(len(problem.design.rows), np.intp), 0
    for tier in structure.outermost:
        factor = structure.factors[tier]
        units = Units(factor.factor, factor.codes, len(factor.levels))
        leverage = _leverage(problem, structure, fit, [tier], units, edf)
        own = posterior.influence(kept=structure.inside(tier))
        influence = leverage.enlargement().mT @ total_by_unit(units, own)
        sandwiches.append(Uncertainty(influence, None, leverage))
        cells = np.unique(cells * units.count + units.codes, return_inverse=True)[1]
        n_effects += units.count * len(factor.columns)
    inner = set.intersection(*(set(structure.inside(tier)) for tier in structure.outermost))
    units = Units("cell", cells, int(cells.max()) + 1)
    # Predicted random curves take up most of a degree of freedom each.
    df = max(units.count - 0.8 * n_effects, units.count / 3)
    influence = total_by_unit(units, posterior.influence(kept=inner))
    return CrossedUncertainty(
        scores=influence * np.sqrt(units.count / df),
        covariance=fit.scale * fit.inverse if errors == "model" else None,
        df=df,
        least=least,
        pooled=_POOLED_SHARE,
        factors=tuple(sandwiches),
    )


def _leverage(
    problem: Problem,
    structure: Structure,
    fit: Evaluation,
    kept: list[int],
    units: Units,
    edf: np.ndarray,
) -> Leverage:
    """From the matching model for one number per curve and channel, with the `kept` factors."""
    counts, n_channels = problem.design.counts, structure.n_channels
    averages = average_covariances(fit.roots, structure.modes.size)
    own = [np.sqrt(average)[None] for average in averages[len(structure.factors) :]]
    grams = np.zeros((len(counts), 1, n_channels + 1, n_channels + 1))
    if n_channels == 1 and not problem.linearised:
        grams[:, 0, 0, 0] = counts
    else:
        ones = Regressors(
            np.ones((len(counts), n_channels)), np.arange(n_channels), np.eye(n_channels)
        )
        grams[..., :-1, :-1] = ones.information(problem.points(), None)
    # A smoother averages the noise over about a tenth of a curve.
    grams *= np.maximum(1 / counts, 0.1)[:, None, None, None]

    def collapsed(tier: Tier, groups: np.ndarray, count: int) -> Tier:
        places = [span.start // structure.joint.size for span, _ in tier.pieces]
        more = [(slice(c, c + 1), x) for c, (_, x) in zip(places, tier.pieces, strict=True)]
        return Tier(groups, count, tier.weights, slice(0, 1), tuple(more[1:]))

    tiers = [structure.tiers[a] for a in kept]
    tiers = [collapsed(tier, tier.codes, tier.n_levels) for tier in tiers]
    tiers.append(collapsed(structure.tiers[-1], units.codes, units.count))
    part = GeneralPart(np.arange(len(counts)), tiers, grams, slice(0, 1))
    roots = [matrix_roots(averages[a]).T[None] for a in kept]
    information = Sweep(part.layout, part.reduce(*own).pairs, roots).reduced()[0][:, 0]
    roots_by_unit = matrix_roots(information)
    if units.count == len(counts):
        roots_by_unit = roots_by_unit[:, -n_channels:]
    return find_leverage(problem, units, roots_by_unit, edf)
