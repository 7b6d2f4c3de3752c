"""Each unit's score curve under a null hypothesis, and its random sign flips or rotations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from curvemix.inference.infer import ROUNDING
from curvemix.inference.jackknife import Information, ridge_inverse
from curvemix.inference.max_t import standard_normal
from curvemix.inference.skewness import Asymmetry, Levels

# With fewer units, the distinct sign flips are too few to give a p-value below 0.03.
FEWEST_FLIPPED = 7
# More units are merged into this many, which changes nothing but the cost of flipping them.
_MOST_FLIPPED = 1000


@dataclass(frozen=True)
class LocalFit:
    """Regressions local to bins of time, as a step from the coefficients `base`."""

    base: np.ndarray
    """(p, bin)"""
    scores: np.ndarray
    """(unit, p, bin) sums of columns times residuals."""
    total: np.ndarray
    """(bin, p, p) information, which turns scores into a step."""
    information: Information
    window: np.ndarray
    """(bin,) the window of `information` that describes each bin."""

    @cached_property
    def variance(self) -> np.ndarray:
        return ridge_inverse(self.total)

    @cached_property
    def influence(self) -> np.ndarray:
        """(unit, p, bin) each unit's part of the step."""
        return np.ascontiguousarray((self.variance @ np.ascontiguousarray(self.scores.T)).T)


def pools(sizes: np.ndarray) -> np.ndarray:
    """Merge very many units, by a measure of size so that their order and labels do not matter."""
    if len(sizes) <= _MOST_FLIPPED:
        return np.arange(len(sizes))
    return np.argsort(np.argsort(sizes)) % _MOST_FLIPPED


class NullScores(NamedTuple):
    """Scores whose sum is the evidence against a hypothesis, with weights that simulate it."""

    scores: np.ndarray
    """(unit, contrast, bin)"""
    weights: np.ndarray
    """(draw, unit). The first draw is the data's own."""
    scale: np.ndarray
    """(bin,) multiplier of the other draws."""
    precision: np.ndarray
    """(bin,) information about the hypothesis."""
    rotated: bool
    n_units: int
    """The units that inform this hypothesis; a family may have more."""
    units: np.ndarray
    """(unit,) the place of each among those of the local fit."""
    asymmetry: Asymmetry | None = None


class UnitScores(NamedTuple):
    """`NullScores` before any draws."""

    scores: np.ndarray
    shares: np.ndarray
    """(unit,) of the contrasts' variance."""
    leaks: np.ndarray
    """(unit, n) what fitting the other terms takes from each unit."""
    scale: np.ndarray
    precision: np.ndarray
    pools: np.ndarray
    """Each row of the information's unit, or pool of units."""
    asymmetry: Asymmetry | None = None


def unit_scores(
    local: LocalFit,
    contrasts: np.ndarray,
    null: np.ndarray,
    bins: np.ndarray,
    unity: np.ndarray | None = None,
    unbiased: bool = True,
) -> UnitScores:
    """For the hypothesis that the (r, p) `contrasts` equal `null` in the given `bins`.

    The other terms are fitted by minimum distance under the units' own variances, so that a noisy
    group's error does not appear in the scores of a quiet one.
    """
    base, influence = local.base[:, bins], local.influence[..., bins]
    information, window = local.information, local.window[bins]
    pooled = information.pooled(np.bincount(window, minlength=len(information.total)).astype(float))
    reweigh = unequal_variances(local, bins, pooled)
    variance = ridge_inverse(reweigh(local.total[bins]))
    step, overall = influence.sum(axis=0), reweigh(pooled.total)
    # Uncorrelated contrasts of equal variance, so that their coding does not matter.
    turn = np.linalg.inv(np.linalg.cholesky(contrasts @ ridge_inverse(overall)[0] @ contrasts.T))
    excess = (turn @ (contrasts @ (base + step) - null)).T[..., None]
    contrasts = turn @ contrasts
    precision = np.linalg.inv(contrasts @ variance @ contrasts.T)
    back = (variance @ contrasts.T @ precision @ excess)[..., 0] - step.T
    own = contrasts @ influence
    total = reweigh(information.total)
    others, inverse = _nuisance_variance(total, contrasts), ridge_inverse(total)
    pulls = np.array([information.pulls(contrast) for contrast in contrasts])
    for row, each in enumerate(pulls):
        own[:, row] += _moved(each, window, back)
    # Against each window's own covariance of the contrasts, or their coding would matter.
    leaks = np.einsum("rwgp,swgp->wrs", pulls @ others, pulls)
    taken = np.einsum("wrr->w", np.linalg.solve(contrasts @ inverse @ contrasts.T, leaks))
    own *= np.abs(own) > ROUNDING * np.abs(base).max() * np.abs(contrasts).max()
    scores = np.einsum("brs,gsb->grb", precision, own)
    scale = 1 / np.sqrt(np.maximum(1 - taken / len(contrasts), 1e-6))[window]

    pulls = np.stack([pooled.pulls(contrast)[0] for contrast in contrasts], axis=1)
    shares = np.einsum("grp,rp->g", pulls, contrasts @ pooled.inverse[0])
    shares /= shares.sum()
    values, axes = np.linalg.eigh(_nuisance_variance(overall, contrasts)[0])
    leaks = (pulls @ (axes * np.sqrt(np.maximum(values, 0) / len(contrasts)))).reshape(len(own), -1)
    rest = scale, np.einsum("brr->b", precision), information.codes
    scores = evenly_weighted(scores, contrasts @ pooled.inverse[0] @ contrasts.T)
    size, asymmetry = np.sqrt(np.vdot(scores, scores)) or 1, None
    if unity is not None:
        levels = Levels(pooled, unity)
        mean = levels.means[0]
        residuals = (mean @ influence - _moved(information.pulls(mean), window, step.T)) * rest[1]
        residuals /= np.sqrt(np.vdot(residuals, residuals)) or 1
        correlations = levels.correlations(contrasts)[0]
        asymmetry = Asymmetry(residuals, levels.sizes[0], correlations, shares, unbiased)
    return UnitScores(scores / size, shares, leaks, *rest, asymmetry)


def evenly_weighted(scores: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """(unit, r, bin) scores whose contrasts count equally under their working `covariance`.

    The data must not set the weights. The scores' own spread would count an effect as noise, and
    the residuals' would favour whichever contrast is large by chance.
    """
    return np.asarray(np.linalg.inv(np.linalg.cholesky(covariance)) @ scores)


def _moved(pulls: np.ndarray, window: np.ndarray, change: np.ndarray) -> np.ndarray:
    """(unit, bin) each unit's part of a (bin, p) change in the coefficients."""
    return pulls[0] @ change.T if len(pulls) == 1 else (pulls[window] @ change[..., None])[..., 0].T


def unequal_variances(
    local: LocalFit, bins: np.ndarray, pooled: Information
) -> Callable[[np.ndarray], np.ndarray]:
    """A map from (n, p, p) working information to what the sandwich, pooled over time, suggests."""
    count, p, _ = local.scores.shape
    if p == 1 or count < FEWEST_FLIPPED:
        return np.asarray
    root = np.linalg.cholesky(pooled.inverse[0])
    undo = np.linalg.inv(root)

    def half(total: np.ndarray) -> np.ndarray:
        """The root of each information that treats all directions alike."""
        values, axes = np.linalg.eigh(root.T @ total @ root)
        return (axes * np.sqrt(np.maximum(values, 0))[:, None]) @ axes.mT

    influence = local.influence[..., bins]
    step, residuals, hats = influence.sum(axis=0).T, undo @ influence, np.empty((count, p, p))
    for a, direction in enumerate(undo):
        residuals[:, a] -= _moved(local.information.pulls(direction), local.window[bins], step)
        hats[:, a] = pooled.pulls(direction)[0] @ root
    leverage = np.einsum("gab,gab->g", hats, hats) / (np.einsum("gaa->g", hats) + 1e-300)
    residuals /= np.sqrt(np.maximum(1 - leverage, 1e-6))[:, None, None]
    scaled = half(local.total[bins]) @ residuals.T
    sandwiches = scaled @ scaled.mT
    sizes = np.einsum("baa->b", sandwiches)
    shape = np.tensordot(1 / (sizes + 1e-6 * sizes.max() + 1e-300), sandwiches, 1) * p / len(sizes)
    # The working model counts as one more unit in each direction.
    weights = np.linalg.inv(shape + np.eye(p) * p / count)

    def reweighed(total: np.ndarray) -> np.ndarray:
        own = half(total) @ undo
        return own.mT @ weights @ own

    return reweighed


def _nuisance_variance(total: np.ndarray, contrasts: np.ndarray) -> np.ndarray:
    """(window, p, p) variance of the coefficients when the contrasts are known."""
    free = np.linalg.svd(contrasts)[2][len(contrasts) :]
    return free.T @ ridge_inverse(free @ total @ free.T) @ free


def in_rows(
    arrays: Sequence[np.ndarray], places: Sequence[np.ndarray | None] | None = None
) -> list[np.ndarray]:
    """The arrays with equally many rows: each row at its place, and zeros for absent units."""
    rows = [
        np.arange(len(array)) if own is None else own
        for array, own in zip(arrays, places or [None] * len(arrays), strict=True)
    ]
    count = 1 + max(int(own.max()) for own in rows)
    spread = [np.zeros((count, *array.shape[1:])) for array in arrays]
    for target, array, own in zip(spread, arrays, rows, strict=True):
        target[own] = array
    return spread


def flipped(family: Sequence[UnitScores], n_draws: int) -> list[NullScores]:
    """The same draws for every member, over the units that have any information.

    They are the standardised sign flips of De Santis, Goeman, Hemerik, Davenport and Finos (2025):
    each draw is rescaled by the variance that fitting the other terms takes from it.
    """
    scores, shares, leaks = (in_rows(own) for own in list(zip(*family, strict=True))[:3])
    informed = [own > 1e-9 * own.max() for own in shares]
    # In order of size, so that the draws do not depend on the units' order or labels.
    order = np.argsort(np.sum([np.einsum("grb,grb->g", own, own) for own in scores], axis=0))
    order = order[np.sum(informed, axis=0)[order] > 0]
    few = [np.count_nonzero(own) < FEWEST_FLIPPED for own in informed]
    draws = standard_normal(n_draws, len(order)) if any(few) else signs_for(n_draws, len(order))
    found = []
    for k, member in enumerate(family):
        share, leak, seen = shares[k][order], leaks[k][order], informed[k][order]
        if few[k]:
            # A rotation keeps the sum of squares of the scores once they have equal variances.
            sizes = np.sqrt(np.where(seen, share * seen.sum(), 1))
            own = draws * seen / np.sqrt(np.where(seen, share, 1))
        else:
            sizes, own = np.ones(len(order), np.float32), np.sign(draws)
        whole = np.square(own) @ share if few[k] else share.sum()
        left = whole - np.square(own @ leak.astype(own.dtype), dtype=float).sum(axis=1)
        usual = 1 - np.square(leak).sum()
        weights = own * np.sqrt(usual / np.maximum(left, 1e-5)).astype(own.dtype)[:, None]
        weights[0] = 1
        # Rotations take the units to be Gaussian.
        asymmetry = None if few[k] else _of_units(member.asymmetry, order, len(shares[k]))
        rest = member.scale, member.precision, bool(few[k]), int(seen.sum()), order, asymmetry
        found.append(NullScores(scores[k][order] / sizes[:, None, None], weights * sizes, *rest))
    return found


def _of_units(asymmetry: Asymmetry | None, order: np.ndarray, count: int) -> Asymmetry | None:
    if asymmetry is None:
        return None
    residuals, sizes, correlations, shares, _ = in_rows([*asymmetry[:4], np.empty(count)])
    ordered = residuals[order], sizes[order], correlations[order], shares[order]
    return Asymmetry(*ordered, asymmetry.unbiased)


def principal_axes(
    channels: Sequence[NullScores], starts: Sequence[np.ndarray]
) -> list[NullScores]:
    """The uncorrelated combinations of the channels' scores, in the bins of the first channel.

    An effect that is small beside what the channels share can stand out in their difference. No
    flip changes the scores' covariance, so choosing the axes from it costs nothing.
    """
    merged = []
    for each, own in zip(channels, starts, strict=True):
        into, asymmetry = into_bins(own, starts[0]), each.asymmetry
        asymmetry = asymmetry and asymmetry._replace(residuals=asymmetry.residuals @ into)
        merged.append(each._replace(scores=each.scores @ into, asymmetry=asymmetry))
    return uncorrelated(merged)


def into_bins(starts: np.ndarray, others: np.ndarray) -> np.ndarray:
    """(bin, other bin) marks the other bin in which each starts."""
    return np.eye(len(others))[np.maximum(np.searchsorted(others, starts, "right") - 1, 0)]


def uncorrelated(channels: Sequence[NullScores], n_bins: int | None = None) -> list[NullScores]:
    """The principal axes of channels that share their columns, of which `n_bins` choose them."""
    first, r = channels[0], min(each.scores.shape[1] for each in channels)
    scores = np.array([each.scores[:, :r] * each.weights[0, :, None, None] for each in channels])
    flat = scores[..., :n_bins].reshape(len(channels), -1)
    values, axes = np.linalg.eigh(flat @ flat.T)
    axes = axes[:, values > 1e-10 * values[-1]].T
    turned = np.tensordot(axes, scores, 1) / first.weights[0, :, None, None]
    asymmetries: list[Asymmetry | None] = [None] * len(axes)
    known = [each.asymmetry for each in channels if each.asymmetry is not None]
    if len(known) == len(channels) and first.scores.shape[1] == r:
        residuals = np.tensordot(axes, [each.residuals for each in known], 1)
        asymmetries = [known[0]._replace(residuals=own) for own in residuals]
    pairs = zip(turned, asymmetries, strict=True)
    return [first._replace(scores=own, asymmetry=asymmetry) for own, asymmetry in pairs]


@lru_cache(maxsize=4)
def signs_for(n_draws: int, count: int) -> np.ndarray:
    """Every pattern up to a change of all signs, or a fixed random choice of them."""
    if count <= 1 + np.log2(n_draws):
        return 1.0 - 2 * (np.arange(2 ** (count - 1))[:, None] >> np.arange(count) & 1)
    signs = np.float32(1) - 2 * np.random.default_rng(0).integers(
        2, size=(n_draws, count), dtype=np.int8
    )
    signs[0] = 1
    return signs
