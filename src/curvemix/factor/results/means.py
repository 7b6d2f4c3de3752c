"""Weighted sums of the coefficient curves, with errors that count the independent units."""

from __future__ import annotations

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import chdtri

from curvemix.factor.posterior import FactorModel
from curvemix.inference.max_t import pointwise_levels, t_quantile
from curvemix.inference.skewness import own_skewness, skewed_quantile


def mean_curves(model: FactorModel, weights: np.ndarray, t: np.ndarray) -> np.ndarray:
    """(channel, time) the centre of `mean_curve_draws`."""
    if not model.problem.has_participants:
        return model.combination(weights, t).mean(axis=(0, 1))
    return np.array([_estimate(model, weights, d, t) for d in range(len(model.problem.scale))])


def mean_curve_draws(model: FactorModel, weights: np.ndarray, t: np.ndarray) -> np.ndarray:
    """(chain, draw, channel, time): the posterior's, or with participants the jackknife's.

    The posterior knows of participants only through their factors. So its spread is replaced by a
    sandwich estimate (Mueller 2013), with the t marginals of `jackknife_table`.
    """
    if not model.problem.has_participants:
        return model.combination(weights, t)
    fits, lead = model.jackknives, model.draws.variance.shape[:2]
    rng = np.random.default_rng(model.schedule.seed)
    # Channels share their units, and so their errors.
    joint = np.linalg.qr(np.hstack([fit.influence for fit in fits]), "r")
    errors = np.split(rng.standard_normal((*lead, len(joint))) @ joint, len(fits), axis=-1)
    chances, draws = rng.random((*lead, 1)), []
    for d, (fit, error) in enumerate(zip(fits, errors, strict=True)):
        maps = _maps(model, weights, d, t)
        bias = rng.standard_normal(error.shape) * np.sqrt(fit.penalty) @ (fit.inverse @ maps.T)
        # Quantiles are slow, so they are taken at degrees of freedom 10% apart.
        df, place = np.unique(np.exp(np.log(fit.df(maps)).round(1)), return_inverse=True)
        stretch = np.sqrt(df / chdtri(df, chances))[..., place]
        draws.append(_estimate(model, weights, d, t) + stretch * (error @ maps.T + bias))
    return np.stack(draws, axis=2)


def jackknife_table(
    model: FactorModel, weights: np.ndarray, channel: int, t: np.ndarray, level: float
) -> dict[str, np.ndarray]:
    """A weighted sum of the coefficient curves, with t limits that count the independent units."""
    problem, fit = model.problem, model.jackknives[channel]
    maps = partial(_maps, model, weights, channel)
    whole = _whole(model)
    vectors, sizes, _ = np.linalg.svd(fit.root(maps(whole)), full_matrices=False)
    root = (vectors * sizes)[:, : problem.basis.size]
    levels = pointwise_levels(root, float(np.median(fit.df(maps(whole)))), 1 - level)
    own, estimate = maps(t), _estimate(model, weights, channel, t)
    se, df = np.linalg.norm(fit.root(own), axis=1), fit.df(own)
    half, reach = (se * t_quantile(df, alpha) for alpha in (1 - level, np.interp(t, whole, levels)))
    columns = {"t": t, "estimate": estimate, "se": se, "df": df}
    columns |= {"lower": estimate - half, "median": estimate, "upper": estimate + half}
    return columns | {"band_lower": estimate - reach, "band_upper": estimate + reach}


def with_skewed_band(
    table: pd.DataFrame, model: FactorModel, weights: np.ndarray, channel: int
) -> pd.DataFrame:
    """The band of a weighted sum, lengthened on the side to which the units' influences lean."""
    if model.sampled is None:
        return table
    fit, whole = model.jackknives[channel], _whole(model)
    maps = _maps(model, weights, channel, whole)
    found = own_skewness(fit.influence @ maps.T, fit.sizes(maps).T, np.zeros(len(whole), int))
    skewness, estimate, se = np.interp(table["t"], whole, found), table["estimate"], table["se"]
    edges = {
        name: ((estimate - table[name]) / se).to_numpy() for name in ("band_lower", "band_upper")
    }
    return table.assign(
        **{name: estimate - se * skewed_quantile(q, skewness) for name, q in edges.items()}
    )


def _whole(model: FactorModel) -> np.ndarray:
    """A band is for the whole curve, whichever times are reported."""
    return np.linspace(*model.problem.span, 5 * model.problem.basis.size)


def joint_root(model: FactorModel, rows: np.ndarray, t: np.ndarray) -> np.ndarray:
    """Of the covariance over (row, channel, time). Channels share their units, and not biases."""
    fits = model.jackknives
    units, place = len(fits[0].influence), np.eye(len(fits))[:, None]
    roots = [(d, fit.root(_maps(model, row, d, t))) for row in rows for d, fit in enumerate(fits)]
    return np.block([[root[:, :units], np.kron(place[d], root[:, units:])] for d, root in roots])


def _maps(model: FactorModel, weights: np.ndarray, channel: int, t: np.ndarray) -> np.ndarray:
    """(time, pM) from the jackknife's coefficients to the curve, before its shift."""
    problem = model.problem
    weights = weights @ problem.columns.transform * problem.scale[channel]
    return np.kron(weights, problem.basis.evaluate(t))


def _estimate(model: FactorModel, weights: np.ndarray, channel: int, t: np.ndarray) -> np.ndarray:
    columns = model.problem.columns
    shift = model.problem.shift[channel] * (weights @ columns.transform @ columns.unity)
    return _maps(model, weights, channel, t) @ model.jackknives[channel].coefficients + shift
