"""A score test of one term, judged by a wild bootstrap of whole units."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse
from scipy.special import logsumexp

from curvemix.inference.max_t import standard_normal
from curvemix.inference.sign_flips import FEWEST_FLIPPED, pools, signs_for
from curvemix.scalar.errors import deletions, fill_scores
from curvemix.scalar.fit import fit_held

if TYPE_CHECKING:
    from curvemix.scalar.model import ScalarModel

# These set the power, and cannot affect the size: the sizes of effect that the statistic averages
# over, in variances of the best-informed direction, with weights that fall as 1, 1/2, 1/3, ...
_EFFECTS = 4.0 ** np.arange(1, 11)
# Allowances for rounding: in a log Bayes factor, and in the size of a direction.
_TIE = 1e-9
_NEGLIGIBLE = 1e-7


def test_term(model: ScalarModel, term: str, n_draws: int) -> tuple[float, bool]:
    """The p-value of a term's type III hypothesis, and whether the draws were normal."""
    design, modes, fit = model.design, model.modes, model.fit
    own, hypothesis = list(design.terms[term]), design.hypothesis(term)
    # The term's own coefficients move so as to keep the hypothesis true.
    nulled = modes.transform.copy()
    nulled[own] -= np.linalg.pinv(hypothesis[:, own]) @ hypothesis @ modes.transform
    others, link = design.x @ nulled, None
    if not model.outcome.family.gaussian:
        link = fit_held(others, model.outcome, fit.smoothing @ modes.blocks * modes.roughness)
    z, weights, _ = model.outcome.linearise(link)
    root = np.sqrt(weights)[:, None]
    others = _principal(root * others[:, fit.light.kept], np.linalg.norm(root))[0]
    residuals, tested = (
        a - others @ (others.T @ a) for a in (root[:, 0] * z, root * _alternatives(model, own))
    )
    directions, sizes = _principal(tested, np.linalg.norm(tested))
    if not len(sizes):
        return 1.0, False
    if design.plain[own].all():
        sizes = np.ones(len(sizes))

    units, pulls = model.units.codes, fit.light.pulls
    squares, gaussian = _squared_scores(directions, others, residuals, units, n_draws, pulls)
    # The Bayes factor of a Gaussian prior on the coefficient, averaged over its size.
    ratio = np.outer(np.square(sizes / sizes[0]), _EFFECTS)
    logs = (squares @ (ratio / (1 + ratio)) - np.log1p(ratio).sum(axis=0)) / 2
    logs = logsumexp(logs, axis=-1, b=1 / np.arange(1, len(_EFFECTS) + 1))
    # Tippett's rule: a draw is judged by the smaller of its two p-values, and a tie by the other.
    least, other = np.sort([np.sort(-own).searchsorted(_TIE - own) for own in logs], axis=0)
    ranks = least * len(least) + other
    return float(np.mean(ranks <= ranks[0])), gaussian


def _squared_scores(
    directions: np.ndarray,
    others: np.ndarray,
    residuals: np.ndarray,
    units: np.ndarray,
    n_draws: int,
    pulls: np.ndarray | None = None,
) -> tuple[np.ndarray, bool]:
    """(2, draw, direction) squared studentised scores, the data's first; and if draws are normal.

    Each is divided by its own spread, which suits directions of unequal noise; and by the mean
    spread, since an effect inflates its own, so that few units could not show even a vast one.

    A draw multiplies each unit's residuals by one number, and fits the `others` again. Those are
    the residuals of the fit without that unit, since the whole fit absorbs much of what a unit's
    curves share (the WCR-S bootstrap of MacKinnon, Nielsen and Webb 2023).
    """
    # In order of size, so that the draws do not depend on the units' order or labels.
    sizes = np.bincount(units, residuals**2)
    units = pools(np.sort(sizes))[np.argsort(np.argsort(sizes))][units]
    summing = sparse.csr_array((np.ones(len(units)), (units, np.arange(len(units)))))
    few = (count := summing.shape[0]) < FEWEST_FLIPPED
    draws = standard_normal(n_draws, count) if few else signs_for(n_draws, count)
    draws = draws[1:].astype(float)  # the data stand for the first, which flips nothing
    unseen = residuals + np.vecdot(others, deletions(others, residuals, units)[units])
    added = 0.0 if pulls is None else fill_scores(directions, pulls)
    scores, observed = (summing @ (directions * r[:, None] + added) for r in (unseen, residuals))
    refitted = draws @ (summing @ (others * unseen[:, None]))
    spread = np.square(draws) @ np.square(scores)
    for own, direction, score in zip(spread.T, directions.T, scores.T, strict=True):
        overlap = summing @ (others * direction[:, None])
        own += np.vecdot(
            refitted, refitted @ (overlap.T @ overlap) - 2 * draws @ (overlap * score[:, None])
        )
    totals = np.vstack([observed.sum(axis=0), draws @ scores])
    spread = np.vstack([np.square(observed).sum(axis=0), spread])
    spread = np.array(np.broadcast_arrays(spread, spread.mean(axis=1, keepdims=True)))
    # A direction that only exactly fitted units inform has nothing but rounding.
    return totals**2 / (np.abs(spread) + _NEGLIGIBLE**2 * sizes.mean() + 1e-300), few


def _alternatives(model: ScalarModel, own: list[int]) -> np.ndarray:
    """Columns whose coefficients are equally likely to be large."""
    design, modes = model.design, model.modes
    if any(s.kind == "s" and s.columns[0] in own for s in design.surfaces):
        place = (modes.blocks.cumsum(axis=1) * modes.blocks).sum(axis=0)
        return modes.x[:, own] / place[own]
    x = design.x[:, own]
    return x / np.linalg.norm(x, axis=0) if design.plain[own].all() else x


def _principal(columns: np.ndarray, size: np.floating) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal directions and their lengths, without those that are negligible beside `size`."""
    span, sizes, _ = np.linalg.svd(columns, full_matrices=False)
    seen = sizes > _NEGLIGIBLE * size
    return span[:, seen], sizes[seen]
