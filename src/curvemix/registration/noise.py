"""Each curve's noise: Gaussian at a level of its own, but for a share of *wild* values.

Those are uniform over the curve's range (Banfield and Raftery 1993). So a wild value costs the same
however far off it is, and a warp can gain no more than that by bending to it.
"""

from __future__ import annotations

import numpy as np
from scipy.special import betaln, ndtri, wrightomega

# Of standardised curves: far below any noise, and far above rounding.
LEAST_VARIANCE = 1e-9
# No template matches a curve more closely than 3% of its SD. A mixture's likelihood has no maximum
# without such a bound: on noiseless curves, whatever the template missed would be wild.
LEAST_NOISE = 0.03**2
# As a deviance, prior odds of 1 to 100 that a curve is in a unit of its own.
_OWN_UNIT = 2 * np.log(100)
# Beta priors for a curve's share of wild values. In the model, a first must be some five SDs off,
# and others then three. A start is wary, and expects a quarter.
_RARE, _WARY = (0.01, 1), (250, 750)
# The quantile that measures the curves' spread. As a start expects, a quarter may be wild.
_SPREAD = 0.75


def own_variances(y: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Along the last axis, about each curve's own mean."""
    count = np.maximum(seen.sum(axis=-1), 1)
    centred = (y - (np.vecdot(y, seen) / count)[..., None]) * seen
    return np.vecdot(centred, centred) / count + LEAST_VARIANCE


def likeliest_scale(squares: np.ndarray, df: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The posterior mode of a variance, from a sum of `squares` with `df` degrees of freedom.

    A priori its log has an SD of 1, which counts as two values. It centres on 0, or, for a curve in
    another unit, on the log of the curve's own variance, `sizes`.
    """
    half, centres = np.maximum(df, 0) / 2, np.log([np.ones_like(sizes), sizes])
    squares = np.log(squares / 2 + 1e-300) - centres
    shifts = wrightomega(squares + half) - half
    usual, other = 2 * half * (centres + shifts) + 2 * np.exp(squares - shifts) + shifts**2
    return np.exp(np.choose(other + _OWN_UNIT < usual, centres + shifts))


def wild_deviance(
    y: np.ndarray, seen: np.ndarray, counts: np.ndarray, prior: tuple[float, float] = _RARE
) -> np.ndarray:
    """What these `counts` of wild values add to each curve's deviance, beside Gaussian terms."""
    spans = np.where(seen, y, -np.inf).max(axis=-1) - np.where(seen, y, np.inf).min(axis=-1)
    each = np.log((np.maximum(spans, 0) ** 2 + LEAST_VARIANCE) / (2 * np.pi))[..., None]
    rest = np.maximum(seen.sum(axis=-1, keepdims=True) - counts, 0)
    return counts * each - 2 * betaln(prior[0] + counts, prior[1] + rest)


def stretch(s: np.ndarray, count: int) -> np.ndarray:
    """In which of so many equal stretches of the template's time these times lie."""
    return np.clip(s * count, 0, count - 1).astype(np.intp)


def usual_spreads(y: np.ndarray, errors: np.ndarray, s: np.ndarray, count: int) -> np.ndarray:
    """By `stretch`, the robust variance of all curves' `errors` at the template's times `s`.

    Where values are whole numbers or rounded, it includes one step.
    """
    step, places = np.diff(np.unique(y)), stretch(s, count)
    sizes = [np.abs(errors[places == k]) for k in range(count)]
    sds = np.array([np.quantile(own, _SPREAD) if len(own) else 0 for own in sizes])
    return (sds / ndtri((1 + _SPREAD) / 2)) ** 2 + step.min(initial=np.ptp(y)) ** 2


def likeliest_wild(
    y: np.ndarray,
    seen: np.ndarray,
    fitted: np.ndarray,
    noises: np.ndarray,
    least: np.ndarray,
    usual: np.ndarray,
    wary: bool = False,
) -> np.ndarray:
    """(channel, curve, time): the minority of values that are likeliest to be wild, given a fit.

    Every count is tried, with the variance of the other values, which is at least `least`. Beside
    the (channel, curve) `noises`, the fit may be half a time step off, as it is at a sharp peak.
    At each time, all curves have `usual` times their noise.
    """
    steps = np.pad(np.diff(fitted) ** 2, ((0, 0), (0, 0), (1, 1)))
    slack = np.maximum(steps[..., 1:], steps[..., :-1]) / (4 * noises[..., None])
    squares = seen * (y - fitted) ** 2 / (usual + slack)
    ordered, counts = np.sort(squares), np.arange((y.shape[-1] + 1) // 2)
    sums, rest = (
        np.cumsum(ordered, axis=-1)[..., -1 - counts],
        seen.sum(axis=-1)[..., None] - counts,
    )
    variances = np.maximum(sums / np.maximum(rest, 1), least[..., None])
    deviances = sums / variances + rest * np.log(variances)
    deviances += wild_deviance(y, seen, counts, _WARY if wary else _RARE)
    best = np.where(rest > counts, deviances, np.inf).argmin(axis=-1, keepdims=True)
    return squares > np.take_along_axis(ordered, -1 - best, axis=-1)


def medians(values: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """(..., 1), of the values that are seen."""
    ordered = np.sort(np.where(seen, values, values.max(initial=0)))
    return np.take_along_axis(ordered, seen.sum(axis=-1, keepdims=True) // 2, axis=-1)
