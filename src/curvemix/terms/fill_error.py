"""The error that the gaps of a predictor curve add to a fit and to its predictions."""

from __future__ import annotations

import numpy as np

from curvemix.data import Curves
from curvemix.errors import FitWarning, warn
from curvemix.linalg.bases import Hats
from curvemix.linalg.grids import nearest, trapezoid_weights
from curvemix.terms.design import Design
from curvemix.terms.integrals import Integral
from curvemix.terms.surfaces import integral_of


def fill_variance(
    design: Design, new: Curves, coefficients: np.ndarray, t: np.ndarray
) -> np.ndarray | None:
    """(curve, time) mean squared error, for (column, time) `coefficients`; None without gaps."""
    total, missed = None, np.zeros(())
    for name, integral in _predictors(design).items():
        counts, grid = new.observed_counts(name), np.asarray(design.data.grid)
        if new.grid is not None and np.array_equal(new.grid, grid) and counts.min() == len(grid):
            continue
        rows, gaps = np.flatnonzero(counts), integral.gaps or (design.covariances or {}).get(name)
        known = integral.at_knots(new, rows, gaps.knots if gaps else integral.nodes)
        if not np.isnan(known).any():
            continue
        if gaps is None:
            warn(
                "Intervals leave out the error of filling gaps, and are too narrow: a fit saved in "
                f"format 1 lacks the covariance of {name!r}. Fit again.",
                FitWarning,
            )
            continue
        covariates = gaps.covariates(new, rows)
        lost = np.isnan(np.hstack([covariates, known]))
        # A companion's errors are correlated with this curve's.
        knots = {other: own[0] for other, own in gaps.companions.items()} | {name: gaps.knots}
        by, weights = _effects(design, new, knots, coefficients, t)
        weights = np.pad(weights, ((0, 0), (lost.shape[1] - weights.shape[1], 0), (0, 0)))
        variances = gaps.variances(lost, by[rows], weights)
        if total is None:
            total, missed = np.zeros((2, len(new), len(t)))
        if integral.gaps is None:
            # A fit to whole curves fills by straight lines, which miss the conditional mean.
            lines = integral.stacked(new, rows) - integral.mean
            lines = Hats(integral.nodes).combine(gaps.knots, lines)
            miss = (lines - gaps.predicted(covariates, known)) * np.isnan(known)
            missed[rows] += _summed(miss, by[rows], weights[:, -len(gaps.knots) :])
        else:
            variances *= 1 + gaps.leverages(covariates, known, len(design.rows))[:, None]
        total[rows] += variances
    return None if total is None else np.maximum(total, 0) + missed**2


def fill_pulls(design: Design, coefficients: np.ndarray, t: np.ndarray) -> np.ndarray:
    """(curve used, time) the effect on the linear predictor of each curve's `Gaps.pulls`.

    Taken from a curve's residual, it lets the scores carry the error of the fills' covariance.
    """
    used = design.data.subset(design.rows)
    total, rows = np.zeros((len(used), len(t))), np.arange(len(used))
    for name, integral in _predictors(design).items():
        if (gaps := integral.gaps) is not None:
            pulls = gaps.pulls(
                gaps.covariates(used, rows), integral.at_knots(used, rows, gaps.knots)
            )
            total += _summed(pulls, *_effects(design, used, {name: gaps.knots}, coefficients, t))
    return total


def _predictors(design: Design) -> dict[str, Integral]:
    return {own.variable: own for own in design._coding.integrals.values()}


def _summed(values: np.ndarray, by: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.asarray(sum(by[:, s] * (values @ own) for s, own in enumerate(weights)))


def _effects(
    design: Design,
    new: Curves,
    knots: dict[str, np.ndarray],
    coefficients: np.ndarray,
    t: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """For the surfaces of some predictors: (curve, surface, time or 1) what multiplies each, and
    (surface, knot, time) the effect of each of their `knots`, laid end to end."""
    coding, pointwise = design._coding, design._pointwise
    surfaces = [own for own in design.surfaces if own.kind != "s" and own.variable in knots]
    owners = np.repeat([*knots], [len(own) for own in knots.values()])
    scalars, channels = coding.encode(new, integrate=False), coding.channels()
    weights, by = np.zeros((len(surfaces), len(owners), len(t))), []
    for surface, own in zip(surfaces, weights, strict=True):
        integrals = _weights(integral_of(coding, surface), knots[surface.variable], new, t)
        own[owners == surface.variable] = np.einsum(
            "fkt,ft->kt", integrals, coefficients[surface.columns]
        )
        by.append(scalars[:, surface.columns[:1]])
        if crossed := tuple(e for e in channels[surface.columns[0]] if e not in pointwise.lagged):
            source, (name,) = pointwise.attach([crossed], new)
            (curve, times), along = new.points(), np.zeros((len(new), len(t)))
            seen = ~np.isnan(values := source.flat(name))
            along[curve[seen], nearest(t, times[seen])] = values[seen]
            by[-1] = by[-1] * along
    return np.stack(np.broadcast_arrays(*by), axis=1), weights


def _weights(integral: Integral, knots: np.ndarray, new: Curves, t: np.ndarray) -> np.ndarray:
    """(function, knot, time or 1) the integrals of a hat at each knot."""
    nodes = integral.nodes
    hats = Hats(knots).evaluate(nodes.clip(knots[0], knots[-1])).T
    if not integral.lag:
        return np.asarray(
            (hats * trapezoid_weights(nodes) @ integral.functions.evaluate(nodes)).T[..., None]
        )
    at = integral.computed_at(new)
    values = np.nan_to_num(integral.over_lags(hats, at))
    return (
        values if np.array_equal(at, t) else np.array([Hats(at).combine(t, own) for own in values])
    )
