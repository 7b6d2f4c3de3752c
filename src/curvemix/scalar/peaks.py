"""Give the light fit its finest detail wherever the data suggest a narrow peak.

A smooth penalty mistakes a narrow peak for a low, broad one, and so does a fit of the smoothest
modes. Fitting every mode would widen the band several times over, everywhere. So peaks enter one at
a time, as in forward selection of knots, and the band widens only around them. It also holds
every fit with one peak that the data cannot reject, since weak data may not single any out.
"""

from __future__ import annotations

import numpy as np

from curvemix.linalg.grids import even_grid
from curvemix.scalar.fit import Rivals, ScalarFit, normal_matrix
from curvemix.scalar.modes import Modes
from curvemix.scalar.outcome import Outcome
from curvemix.terms import Design

# The SD of a peak, as a share of the range: about the narrowest that 30 splines can follow.
_WIDTH = 1 / 40
# A peak and a neighbour on each side leave its place and width free as well as its height.
_NEIGHBOURS = np.array([-1.5, 0, 1.5]) * _WIDTH
# Akaike's price for those three numbers, in deviance.
_PRICE = 6.0
# Broad peaks compete too. A narrow one stands unless a 5% test prefers one of these widths.
_BROADER, _REJECTED = (2, 4), 3.84
_SHARES = even_grid(0, 1)


def narrow_peaks(
    fit: ScalarFit, design: Design, modes: Modes, outcome: Outcome
) -> tuple[np.ndarray | None, tuple[Rivals, ...]]:
    """(p, r) combinations of the modes that let a light fit follow those peaks, or None; and each
    coefficient curve's rivals."""
    light, x = fit.light, modes.x
    z, weights, _ = outcome.linearise(x @ fit.coefficients)
    scale = fit.scale or light.noise_variance
    # As for the modes, at most one column for each two outcomes.
    room = (len(z) // 2 - int(light.kept.sum())) // len(_NEIGHBOURS)
    if not (light.valid and scale):
        return None, ()
    normal, shrinkage = normal_matrix(x, weights), fit.smoothing @ modes.blocks * modes.roughness
    # About the fit's own plain terms, lest a large origin swamp the sums of squares.
    side = weights * (z - x @ (fit.coefficients * ~modes.blocks.any(axis=0))) @ x
    peaks, rivals = list[np.ndarray](), []
    for surface, block in zip(design.surfaces, modes.blocks, strict=True):
        if surface.kind == "s" or light.kept[block].all() or not modes.roughness[block].any():
            continue
        to_modes = np.zeros((len(block), len(_SHARES)))
        own = modes.transform[np.ix_(block, block)]
        to_modes[block] = np.linalg.pinv(surface.functions(even_grid(*surface.domain)) @ own)
        roughness = modes.roughness * block
        # The smoothing that would halve each mode in turn; and a thousand times the most of those.
        halving = weights.sum() / roughness[roughness > 0]
        penalties = np.outer([*halving, 1e3 * halving.max()], roughness) + shrinkage * ~block
        tried = to_modes @ np.hstack([_bumps(_SHARES, own * _WIDTH) for own in (1, *_BROADER)])
        places, found = _select(normal, side, scale, penalties, tried, room - len(peaks))
        peaks += [to_modes @ _bumps(_SHARES[place] + _NEIGHBOURS, _WIDTH) for place in places]
        rivals.append(found)
    if not peaks:
        return None, tuple(rivals)
    shapes = np.hstack(peaks)
    return shapes / np.linalg.norm(shapes, axis=0), tuple(rivals)


def _bumps(centres: np.ndarray, width: float) -> np.ndarray:
    """(time, centre)"""
    return np.asarray(np.exp(-0.5 * np.square((_SHARES[:, None] - centres) / width)))


def _select(
    normal: np.ndarray,
    side: np.ndarray,
    scale: float,
    penalties: np.ndarray,
    tried: np.ndarray,
    most: int,
) -> tuple[list[int], Rivals]:
    """The narrow peaks, first among the (p, n) `tried`, that REML would free of the penalty.

    Each competes at the best of the (smoothing, p) `penalties`, as does the fit without it.
    """
    matrices = normal + penalties[..., None] * np.eye(len(side))
    inverses = np.linalg.inv(matrices)
    side = side / np.sqrt(scale)
    estimates = inverses @ side
    criteria = np.linalg.slogdet(matrices)[1] - estimates @ side
    criteria -= np.log(np.where(penalties > 0, penalties, 1)).sum(axis=1)
    # Each shape's score, and their covariances as left @ right.
    scores = penalties * estimates @ tried
    left, right = (normal @ tried).T @ inverses, penalties[..., None] * tried
    least, chosen = 1e-9 * np.vecdot(left, right.mT).max(axis=1, keepdims=True), list[int]()

    def tried_alone() -> tuple[np.ndarray, np.ndarray]:
        variances = np.maximum(np.vecdot(left, right.mT), least)
        return variances, criteria[:, None] - scores**2 / variances

    variances, freed = tried_alone()
    own = freed[:, : len(_SHARES)].argmin(axis=0), np.arange(len(_SHARES))
    errors = np.sqrt(variances[own])[:, None]
    steps = (inverses[own[0]] @ right.mT[own][..., None])[..., 0] / errors
    fits = estimates[own[0]] + steps * scores[own][:, None] / errors
    rivals = Rivals(fits * np.sqrt(scale), steps * np.sqrt(scale), freed[own] - freed[own].min())
    for _ in range(most):
        if freed.min() > criteria.min() - _PRICE:
            break
        best = int(freed.min(axis=0)[: len(_SHARES)].argmin())
        if freed[:, best].min() < freed.min() + _REJECTED:
            chosen.append(best)
        else:
            best = int(freed.min(axis=0).argmin())
        slopes = (left @ right[..., best, None])[..., 0] / variances[:, best, None]
        criteria, scores = freed[:, best], scores - slopes * scores[:, best, None]
        left = left - slopes[..., None] * left[:, None, best]
        variances, freed = tried_alone()
    return chosen, rivals
