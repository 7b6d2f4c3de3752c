"""Curves in units of the total SD of one curve about its mean (Westfall, Kenny and Judd 2014)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from curvemix.errors import OptionError, check_share
from curvemix.inference.infer import Errors, Spread, with_intervals
from curvemix.inference.joint import band_levels
from curvemix.inference.max_t import t_quantile
from curvemix.linalg.bases import Bins
from curvemix.linalg.regressors import zero_filled
from curvemix.linalg.resolution import count_bins
from curvemix.regression.model import RegressionModel
from curvemix.regression.problem import family_points
from curvemix.regression.results.tables import Family, labelled_table
from curvemix.terms.weighting import effective_count

# A bin with this many points has its SD to about 5%. On a grid, each time is a bin.
_AMPLE_POINTS = 200
# So that an SD is resolved more finely than the effect.
_BINS_PER_FUNCTION = 4
# The kernel SDs to choose from, in bins. The first leaves the bins as they are.
_BANDWIDTHS = np.append(0.1, np.geomspace(0.5, 64, 15))
# Enough points on an ellipse to find its extremes to 0.1%.
_ANGLES = np.linspace(0, 2 * np.pi, 72, endpoint=False)


class Deviation(NamedTuple):
    """The total SD at some times."""

    sd: np.ndarray
    relative_variance: np.ndarray
    """Of its estimate, over its square."""
    df: np.ndarray
    """Of that variance."""
    influence: np.ndarray | None = None
    """(unit, time) on its logarithm, where the units are those of the fit's influence curves."""


def in_sds(
    models: Mapping[int, RegressionModel], families: Sequence[Family], t: np.ndarray, level: float
) -> pd.DataFrame:
    """Each curve over the SD of its model, which `models` holds under the id of the fit."""
    check_share("level", level)
    deviations = {key: total_deviation(model, t) for key, model in models.items()}
    parts = []
    for family in families:
        spreads = [Spread(fit.sampling, fit.curve(weights, t)) for _, fit, weights in family]
        alongs = [fit.curve(weights, fit.sampling.path) for _, fit, weights in family]
        levels = band_levels(spreads, alongs, 1 - level)
        for curve, spread, own in zip(family, spreads, levels, strict=True):
            parts.append({"t": t} | _ratio(spread, deviations[id(curve.fit)], level, own))
    return labelled_table(families, parts)


def _ratio(
    spread: Spread, deviation: Deviation, level: float, levels: np.ndarray
) -> dict[str, np.ndarray]:
    """Errors by the delta method, and limits that exclude zero just when the effect's own do."""
    raw, curve, varies = spread.infer(level), spread.functional, deviation.sd > 0
    sd, estimable = np.where(varies, deviation.sd, np.inf), raw.estimable & varies
    estimate, light = raw.estimate / sd, raw.light / sd
    own = np.square(np.where(estimable, raw.light_se, 1) / np.where(varies, sd, 1))
    added = light**2 * deviation.relative_variance
    correlation = np.zeros(len(sd))
    if deviation.influence is not None:
        # In skewed data, a mean and an SD err together.
        pulls = curve.contrast @ spread.sampling.samples[0].influence @ curve.rows.T
        sizes = np.linalg.norm(pulls, axis=0) * np.linalg.norm(deviation.influence, axis=0)
        correlation = np.vecdot(pulls.T, deviation.influence.T) / (sizes + 1e-300)
    variance = own + added - 2 * correlation * np.sign(light) * np.sqrt(own * added)
    share = own / (own + added)
    df = np.minimum(1 / (share**2 / raw.df + (1 - share) ** 2 / deviation.df), raw.df)
    se = with_intervals(estimate, light, Errors(variance, df, estimable), level).se

    def limits(ends: Sequence[np.ndarray], alpha: np.ndarray | float) -> np.ndarray:
        lower, upper = np.where(estimable, ends, 0) / sd
        relative = np.sqrt(deviation.relative_variance) * t_quantile(df, alpha)
        found = _over_ellipse(lower, upper, relative, correlation)
        return np.where(estimable, found, [[-np.inf], [np.inf]])

    columns = {"estimate": estimate, "se": se}
    columns["lower"], columns["upper"] = limits((raw.lower, raw.upper), 1 - level)
    columns["band_lower"], columns["band_upper"] = limits(spread.band(raw, levels), levels)
    # An effect is zero in SDs just when it is zero, so the test stays as it was.
    return columns | {"df": df, "p_value": raw.p_value, "estimable": estimable, "sd": deviation.sd}


def _over_ellipse(
    lower: np.ndarray, upper: np.ndarray, relative: np.ndarray, correlation: np.ndarray
) -> list[np.ndarray]:
    """The extremes of an effect over an SD, on the ellipse that touches the limits of both.

    `relative` is the half width of the interval for 1 / SD, as a share of it.
    """
    first, second = np.cos(_ANGLES)[:, None], np.sin(_ANGLES)[:, None]
    effects = (lower * (1 - first) + upper * (1 + first)) / 2
    errors = correlation * first + np.sqrt(np.maximum(1 - correlation**2, 0)) * second
    # An SD may be far larger than it seems, but its inverse stays positive.
    shifts = -relative * errors
    ratios = effects * np.where(shifts > 0, 1 + shifts, np.exp(np.minimum(shifts, 0)))
    return [ratios.min(axis=0), ratios.max(axis=0)]


def total_deviation(model: RegressionModel, t: np.ndarray) -> Deviation:
    family = model.problem.family
    if family.link_name == "log":
        raise OptionError(
            f"The SD of {'counts' if family.discrete else 'amounts'} depends on their mean and on "
            "how long each was measured for, so it is no yardstick. Give the "
            f"{family.scale_name(False)} as the effect size: scale='response'."
        )
    return _observed(model, t) if family.gaussian else _latent(model, t)


def _latent(model: RegressionModel, t: np.ndarray) -> Deviation:
    """The logistic variance plus the random curves', each a scaled chi-square on its levels."""
    variance, noise, df = np.full(len(t), np.pi**2 / 3), np.zeros(len(t)), np.inf
    if model.mixed is not None:
        structure, design = model.mixed.structure, model.problem.design
        sources = [(f.codes, structure.products[k]) for k, f in enumerate(structure.factors)]
        if structure.options.residual == "smooth":
            sources.append((np.arange(len(design.rows)), np.ones((1, 1))))
        for tier, (codes, products) in enumerate(sources):
            count = codes.max() + 1.0
            if design.weights is not None:
                count = effective_count(codes, design.weights / np.bincount(codes)[codes])
            part = np.tensordot(model.mixed.pointwise_covariance(tier, t), products)
            variance, noise = variance + part, noise + 2 * part**2 / max(count - 1, 1)
    return Deviation(np.sqrt(variance), noise / variance**2 / 4, np.full(len(t), df))


def _observed(model: RegressionModel, t: np.ndarray) -> Deviation:
    """From the residuals about the fixed effects, pooled over nearby times."""
    problem, sampling = model.problem, model.fit.sampling
    sums, least = problem.sums, min(len(problem.design.rows) / 2, _AMPLE_POINTS)
    bins = count_bins(sums, _BINS_PER_FUNCTION * max(sampling.basis.size, 100), least)
    index = bins.index(sums.times)
    centres = np.bincount(index, sums.counts * sums.times) / np.bincount(index, sums.counts)

    groups = _groups(model)
    tallies = _squares(model, bins, groups)
    total = tallies[0][0].sum(axis=0)
    mean_square = tallies[0][1].sum(axis=0) / total
    # Residuals lack the variance of the fitted mean. With 7 participants, that is a seventh.
    xx = np.add.reduceat(sums.xx, np.searchsorted(index, np.arange(bins.size)))
    lost = np.einsum("bpq,bpq->b", sampling.pointwise(sampling.rows(centres, 0)), xx) / total
    variance = mean_square + lost
    if sampling.exact is not None:
        variance[np.bincount(index, np.isnan(sampling.exact[0])) == 0] = 0
    gain = variance / (mean_square + 1e-300)
    # The change on leaving a unit out, scaled as a jackknife's.
    influences = [
        gain * (squares - counts * mean_square) / np.where(counts < total, total - counts, 1)
        * np.sqrt(1 - 1 / len(counts))
        for counts, squares in tallies
    ]  # fmt: skip
    influence = np.concatenate(influences)

    smoother = _smoother(variance, influence)
    wrapped = sampling.support.wrapped(t)
    rows = np.array([np.interp(wrapped, centres, column) for column in smoother.T])
    smoothed = variance @ rows
    relative = influence @ rows / (2 * smoothed + 1e-300)
    squares = np.square(relative)
    spread = squares.sum(axis=0)
    # Pan and Wall (2002): a few units carry the error of a variance, so it has few df.
    lumpiness = np.square(squares / (spread + 1e-300)).sum(axis=0) - 1 / len(squares)
    df = 1 / np.maximum(lumpiness / 2, 1 / (min(map(len, influences)) - 1))
    paired = model.fit.flippable and len(sampling.samples[0].influence) == len(relative)
    return Deviation(np.sqrt(smoothed), spread, df, relative if paired else None)


def _groups(model: RegressionModel) -> list[np.ndarray]:
    """Each curve's unit, or its level of each crossed factor."""
    if model.mixed is None or not model.mixed.structure.crossed:
        return [model.problem.units.codes]
    structure = model.mixed.structure
    return [structure.factors[tier].codes for tier in structure.outermost]


def _squares(model: RegressionModel, bins: Bins, groups: list[np.ndarray]) -> list[np.ndarray]:
    """For each grouping, (2, level, bin) weighted counts of residuals and sums of squares."""
    problem, size, weights = model.problem, bins.size, model.problem.design.weights
    tallies = [np.zeros((2, codes.max() + 1, size)) for codes in groups]
    points = family_points(problem.design, problem.family)
    light = model.fit.sampling.light
    for rows, t, y, _ in problem.columns.regressors.residuals(points, model.fit.basis, light):
        for codes, tally in zip(groups, tallies, strict=True):
            cells = (codes[rows, None] * size + bins.index(zero_filled(t))).ravel()
            for sums, values in zip(tally, (~np.isnan(y), zero_filled(y) ** 2), strict=True):
                own = values if weights is None else values * weights[rows, None]
                sums += np.bincount(cells, own.ravel(), sums.size).reshape(sums.shape)
    return tallies


def _smoother(variance: np.ndarray, influence: np.ndarray) -> np.ndarray:
    """(bin, bin) Gaussian weights with the least estimated relative error, by Mallows' Cp.

    The errors of nearby bins are correlated, and Cp counts that. Zeros stay out of it.
    """
    varies, places = variance > 0, np.arange(len(variance))
    covariance, weights = influence.T @ influence, varies / np.where(varies, variance, 1) ** 2
    lags = np.subtract.outer(places, places)
    best, least = np.eye(len(places)), np.inf
    for bandwidth in _BANDWIDTHS:
        kernel = np.exp(-np.minimum((lags / bandwidth) ** 2 / 2, 100)) * np.outer(varies, varies)
        kernel /= kernel.sum(axis=1, keepdims=True) + 1e-300
        risk = weights @ ((kernel @ variance - variance) ** 2 + 2 * np.vecdot(kernel, covariance))
        if risk < least:
            best, least = kernel, risk
    return best
