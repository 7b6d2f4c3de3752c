"""A test of no effect at any time that looks at every scale, and says where it found one.

Each shape of the dictionary gets the Bayes factor of its t statistic under a g-prior. The test
statistic is their weighted mean, an average likelihood ratio (Chan and Walther 2013): one strong
shape can carry it, as can many weak ones. Its null distribution comes from draws.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from curvemix.inference.dictionary import Dictionary
from curvemix.inference.infer import Functional, Sampling, Spread
from curvemix.inference.max_t import standard_normal
from curvemix.inference.sign_flips import NullScores

# These set the power, and cannot affect the size. The first is g / (1 + g), for effects of about 6
# standard errors. By the second, a shape's variance leans on its kind's as on this many more units.
_SHRINKAGE = 0.97
_PRIOR_UNITS = 0.5
# Log Bayes factors that no draw reaches, for one contrast and for several.
_DECISIVE = 60, 600
# Draws taken at once, whose statistics stay in the cache.
_DRAWS_IN_CACHE = 128
# In single precision, a variance below this share of the largest is swamped by rounding.
_RESOLVED = 1e-10


class Evidence(NamedTuple):
    """Weighted Bayes factors."""

    observed: np.ndarray
    """(shape,) of the data."""
    draws: np.ndarray
    """(draw,) summed over the shapes, under the hypothesis. The data are the first."""
    shapes: Dictionary


class Finding(NamedTuple):
    """The outcome of a test."""

    p_value: float
    supports: list[tuple[int, int, float]]
    """The first bin, last bin and adjusted p-value of each smallest stretch that was rejected."""


def flipped_evidence(null: NullScores, shapes: Dictionary) -> Evidence:
    """From units' scores, with Smyth's (2004) moderated variances."""
    count, (n_rows, r, n_bins) = null.n_units, null.scores.shape
    own = null.scores.reshape(n_rows * r, n_bins) @ shapes.weights
    scale = _scales(own, null.precision @ shapes.weights**2, shapes.kind, count)
    factors = partial(_bayes_factors, count=count, r=r)
    sums = (null.weights[0] @ own.reshape(n_rows, -1)).reshape(r, -1) * scale
    shares = np.square(sums).sum(axis=0)
    if null.asymmetry is not None:
        # The flips are symmetric, so the data's statistics are made so too.
        shares *= null.asymmetry.factors(own.reshape(n_rows, r, -1), shapes.weights, shapes.kind)
    observed = shapes.prior * factors(shares)
    squared = _squared_sums(null.weights[1:], null.scores * null.scale, shapes.weights * scale)
    draws = [factors(chunk) @ shapes.prior.astype(np.float32) for chunk in squared]
    return Evidence(observed, np.concatenate([[observed.sum()], *draws]), shapes)


def draws_in_shapes(null: NullScores, shapes: Dictionary) -> Callable[[np.ndarray], np.ndarray]:
    """`flipped_evidence`'s draws by their numbers, if `null` has shapes in place of bins."""
    count, (n_rows, r, _) = null.n_units, null.scores.shape
    scale = _scales(null.scores.reshape(n_rows * r, -1), null.precision, shapes.kind, count)
    rows = (null.scores * scale).swapaxes(0, 1).astype(np.float32)
    weights = (null.weights * null.scale).astype(np.float32)
    weights[0] = null.weights[0]

    def draws(numbers: np.ndarray) -> np.ndarray:
        shares = np.square(weights[numbers] @ rows).sum(axis=0)
        return _bayes_factors(shares, count, r) @ shapes.prior.astype(np.float32)

    return draws


def _scales(own: np.ndarray, expected: np.ndarray, kind: np.ndarray, count: int) -> np.ndarray:
    """(shape,) what takes any weighted sum of the (row, shape) scores to within 1."""
    squares = np.einsum("gs,gs->s", own, own)
    totals = [np.bincount(kind, each)[kind] for each in (squares, expected)]
    usual = totals[0] / (totals[1] + 1e-300)
    # No weighted sum of the scores can exceed this, by Cauchy and Schwarz.
    bound = count * squares + _PRIOR_UNITS * expected * np.maximum(usual, _RESOLVED * usual.max())
    return np.divide(1, np.sqrt(bound), np.zeros(len(bound)), where=bound > 0)


def _bayes_factors(shares: np.ndarray, count: int, r: int) -> np.ndarray:
    """Up to a constant, from each shape's share of `count` x `r` squares, which it may change."""
    # With several contrasts, draws too can pass what single precision holds.
    logs = shares if r == 1 else shares.astype(float)
    power, constant = count * r / 2, (r - 1) / 2
    decisive = -np.expm1(-(_DECISIVE[r > 1] + constant) / power) / _SHRINKAGE
    if logs.max() > (most := min(float(decisive), 1)):
        np.minimum(logs, most, out=logs)
    logs *= -_SHRINKAGE
    logs += 1
    np.log(logs, out=logs)
    logs *= -power
    logs -= constant
    return np.exp(logs, out=logs)


def _squared_sums(
    draws: np.ndarray, rows: np.ndarray, shapes: np.ndarray, step: int = _DRAWS_IN_CACHE
) -> Iterator[np.ndarray]:
    """(draw, shape) squares of draws @ rows @ shapes, summed over the (n, r, m) rows' contrasts."""
    rows, shapes = rows.swapaxes(0, 1), shapes.astype(np.float32)
    few = rows.shape[1] < rows.shape[2]
    rows = (rows @ shapes if few else rows).astype(np.float32)
    for start in range(0, len(draws), step):
        sums = draws[start : start + step].astype(np.float32, copy=False) @ rows
        sums = sums if few else sums @ shapes
        np.square(sums, out=sums)
        yield sums[0] if len(sums) == 1 else sums.sum(axis=0)


def normal_evidence(
    sampling: Sampling,
    contrasts: np.ndarray,
    rows: np.ndarray,
    null: np.ndarray,
    t: np.ndarray,
    shapes: Dictionary,
    n_draws: int,
    root: np.ndarray | None = None,
) -> Evidence:
    """From an estimated covariance, where there are no independent units to flip.

    `rows` is the basis in the bins at times `t`. The draws are of F statistics with the shapes'
    median degrees of freedom, to whose scale each observed one is carried. `root` has the
    contrasts' (normal, r, K) loadings, if other tests share the draws.
    """
    influence = np.concatenate([contrasts @ sample.influence for sample in sampling.samples])
    binned = influence @ rows.T
    overall = np.einsum("grb,gsb->rs", binned, binned) + 1e-300 * np.eye(len(contrasts))
    turn, r = np.linalg.inv(np.linalg.cholesky(overall)), len(contrasts)
    contrasts = turn @ contrasts
    spreads = [Spread(sampling, Functional(contrast, rows, t)) for contrast in contrasts]
    estimable = np.all([spread.errors(rows, t).estimable for spread in spreads], axis=0)
    weights = shapes.weights * estimable[:, None]
    excess = (contrasts @ sampling.light @ rows.T - np.outer(turn.sum(axis=1), null)) @ weights
    # Each shape takes the small-sample corrections of its middle.
    middle = t[(shapes.first + shapes.last) // 2]
    variance, df, _ = zip(*(each.errors(weights.T @ rows, middle) for each in spreads), strict=True)
    usual = np.median(np.min(df, 0))
    # A variance that is small by chance would also raise its own degrees of freedom.
    df = np.minimum(np.min(df, 0), usual)
    p_values = special.fdtrc(r, df, np.square(excess).sum(0) / np.sum(variance, 0))
    group = 1 + round(min(usual, _DRAWS_IN_CACHE - 1))
    size = r * group
    observed = shapes.prior * _bayes_factors(
        special.betainccinv(r / 2, (size - r) / 2, p_values), group, r
    )

    root = (_symmetric_root(sampling, turn @ influence) if root is None else turn @ root) @ rows.T
    sd = np.sqrt(np.square(root @ weights).sum(axis=(0, 1)) / r)
    weights = np.divide(weights, sd, np.zeros(weights.shape), where=sd > 1e-12 * sd.max())
    normals, draws = standard_normal(-(-n_draws // group) * group, len(root)), []
    for chunk in _squared_sums(normals, root, weights, _DRAWS_IN_CACHE // group * group):
        # Each draw's denominator is made of the others in its group.
        squares = chunk.reshape(-1, group, chunk.shape[1])
        squares /= squares.sum(axis=1, keepdims=True) + 1e-30
        draws.append(_bayes_factors(chunk, group, r) @ shapes.prior)
    return Evidence(observed, np.concatenate([[observed.sum()], *draws])[:n_draws], shapes)


def _symmetric_root(sampling: Sampling, influence: np.ndarray) -> np.ndarray:
    """Taken in the parent basis, it has no arbitrary signs or order."""
    flat = (influence @ sampling.basis.matrix.T).reshape(len(influence), -1)
    values, axes = np.linalg.eigh(flat.T @ flat)
    root = (axes * np.sqrt(np.maximum(values, 0))) @ axes.T
    return root.reshape(len(axes), influence.shape[1], -1) @ np.linalg.pinv(sampling.basis.matrix).T


def p_values(observed: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Ties within single precision count against the data."""
    return 1 - np.searchsorted(np.sort(draws), observed * (1 - 1e-4)) / len(draws)


def judge(evidence: Evidence, draws: np.ndarray, alpha: float) -> Finding:
    """The p-value, and the smallest stretches whose own shapes would have been enough.

    The shapes within a stretch without an effect add up to no more than all such shapes do. So
    judging every stretch against the whole statistic's draws controls the family-wise error rate.
    """
    shapes, n_bins = evidence.shapes, len(evidence.shapes.weights)
    p_value = float(p_values(evidence.draws[0], draws))
    if p_value > alpha:
        return Finding(p_value, [])
    sums = np.bincount(shapes.first * n_bins + shapes.last, evidence.observed, n_bins**2)
    within = sums.reshape(n_bins, n_bins)[::-1].cumsum(axis=0)[::-1].cumsum(axis=1)
    adjusted = p_values(within, draws)
    first = np.flatnonzero(adjusted[:, -1] <= alpha)
    last = (adjusted[first] <= alpha).argmax(axis=1)
    smallest = np.diff(last, append=n_bins) > 0
    ends = zip(first[smallest].tolist(), last[smallest].tolist(), strict=True)
    return Finding(p_value, [(a, b, float(adjusted[a, b])) for a, b in ends])
