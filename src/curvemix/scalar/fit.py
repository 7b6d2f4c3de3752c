"""The penalised estimate, and the light fit from which its errors come."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from curvemix.errors import ConvergenceError
from curvemix.linalg.penalised_reml import NormalEquations, Smooth, fit_penalised
from curvemix.scalar.errors import LightFit
from curvemix.scalar.modes import Modes
from curvemix.scalar.outcome import Outcome
from curvemix.terms.smooths import CURVES_PER_FUNCTION

# A limit on effort, far above what a converging fit needs.
_MAX_ITERATIONS = 200
# After this many, the smoothing is held, since its choice and the weights can chase each other.
_SETTLED = 30
_TOLERANCE = 1e-9
# On the link scale. A longer step can overflow a count.
_LONGEST_STEP = 3.0
# The light fit has the modes that 1/30 of the smoothing would leave nearly free, as in fosr. REML
# can flatten a real bend that it cannot detect, so there are at least this many.
_LIGHTER, _LEAST_MODES = 30, 8
# Held-out units may take the only curves of a level with them.
_RIDGE = 1e-10
# The link is held only by the outcome's pull if doubling that moves it this far.
_HELD_BY_PULL = 0.3


@dataclass(frozen=True, eq=False)
class Rivals:
    """The penalised fits that have one narrow peak free of the penalty, at each of many places."""

    fits: np.ndarray
    """(place, p)"""
    steps: np.ndarray
    """(place, p) how each moves when its peak rises by one standard error."""
    excess: np.ndarray
    """(place,) the REML criterion, less that of the best."""

    def edges(self, rows: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
        """The least and most of the (n, p) `rows`, over a confidence set for place and height."""
        # The quantile of chi-squared with those two degrees of freedom.
        slack = -2 * np.log1p(-level) - self.excess
        centres, steps = rows @ self.fits[slack >= 0].T, rows @ self.steps[slack >= 0].T
        reach = np.abs(steps) * np.sqrt(slack[slack >= 0])
        return (centres - reach).min(axis=1), (centres + reach).max(axis=1)


@dataclass(frozen=True, eq=False)
class ScalarFit:
    """Coefficients of the modes."""

    coefficients: np.ndarray
    smoothing: np.ndarray
    """(function,)"""
    edf: np.ndarray
    """(function,)"""
    scale: float | None
    """The dispersion at which REML chose the smoothing; None if it estimated that too."""
    light: LightFit
    separated: bool
    first_smoothing: np.ndarray
    """(function,) chosen before the dispersion was known."""
    rivals: tuple[Rivals, ...] = ()
    """Of each coefficient curve. Bands hold them."""


def fit_scalar(modes: Modes, outcome: Outcome, units: np.ndarray) -> ScalarFit:
    """Fit by REML, at the dispersion that the units show if the family's may be too small."""
    gaussian, n = outcome.family.gaussian, len(units)
    fit = _fit(modes, outcome, units, None if gaussian else 1.0)
    counted = outcome.family.name == "poisson" or outcome.trials.max() > 1
    if (counted or units.max() + 1 < n) and not fit.separated:
        # Otherwise REML would take what a unit's curves share for detail of the coefficient.
        dispersion = fit.light.dispersion
        if dispersion > (fit.light.noise_variance if gaussian else 1):
            return replace(_fit(modes, outcome, units, dispersion), first_smoothing=fit.smoothing)
    return fit


def _fit(modes: Modes, outcome: Outcome, units: np.ndarray, scale: float | None) -> ScalarFit:
    x, n, functions = modes.x, len(units), len(modes.blocks)
    # The plain terms are solved with the first function, or alone if there is none.
    count, plain = max(functions, 1), modes.blocks.sum(axis=0) == 0
    active = np.vstack([modes.blocks[:1].any(axis=0) | plain, modes.blocks[1:]])
    found: list[Smooth] = []

    def step(z: np.ndarray, weights: np.ndarray, skew: np.ndarray) -> np.ndarray:
        normal = normal_matrix(x, weights)
        # Without the plain terms' part, a large origin cannot swamp the sums of squares.
        start = np.zeros(len(plain))
        start[plain] = np.linalg.solve(normal[np.ix_(plain, plain)], (weights * z @ x)[plain])
        z, slant = z - x @ start, None
        if found and skew.any():
            inverse = found[-1].inverse.reshape(*active.shape, *active.shape).sum(axis=(0, 2))
            slant = active * (weights * skew * np.vecdot(x @ inverse, x) @ x)
        equations = NormalEquations(
            np.tile(normal, (1, count, count)),
            *(active * (weights * z @ x), weights @ z**2, n, modes.roughness, active, None, slant),
        )
        held = found[-1].smoothing if len(found) > _SETTLED else None
        found.append(fit_penalised(equations, held, scale))
        return start + found[-1].coefficients.sum(axis=0)

    coefficients = _iterate(x, outcome, step)
    smooth, (z, weights, _) = found[-1], outcome.linearise(x @ coefficients)
    shrinkage = smooth.shrinkage.sum(axis=0, where=active)
    least = min(_LEAST_MODES, n // (CURVES_PER_FUNCTION * count))
    place = (modes.blocks.cumsum(axis=1) * modes.blocks).sum(axis=0)
    kept = (place <= least) | (shrinkage < _LIGHTER * weights.sum())
    kept &= place <= max((n - plain.sum()) // (2 * count), 1)
    separated = False
    if not outcome.family.gaussian:
        unpulled = replace(outcome, family=replace(outcome.family, pull=0.0))
        plain_z, plain_weights, _ = unpulled.linearise(x @ coefficients)
        pull = weights * (z - x @ coefficients) - plain_weights * (plain_z - x @ coefficients)
        moved = x @ np.linalg.solve(normal_matrix(x, weights) + np.diag(shrinkage), pull @ x)
        separated = bool(np.abs(moved).max() > _HELD_BY_PULL)
    edf = smooth.edf[:functions] - plain.sum() * (np.arange(functions) == 0)
    smoothing = smooth.smoothing[:functions]
    light = LightFit(x, kept, z, weights, units, not separated)
    return ScalarFit(coefficients, smoothing, edf, scale, light, separated, smoothing)


def fit_held(x: np.ndarray, outcome: Outcome, shrinkage: np.ndarray) -> np.ndarray:
    """The link of the fit with a given diagonal penalty."""

    def step(z: np.ndarray, weights: np.ndarray, _: np.ndarray) -> np.ndarray:
        return np.linalg.solve(normal_matrix(x, weights) + np.diag(shrinkage), weights * z @ x)

    return x @ _iterate(x, outcome, step)


def normal_matrix(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return (x.T * weights) @ x + _RIDGE * weights.sum() * np.eye(x.shape[1])


def _iterate(x: np.ndarray, outcome: Outcome, step: Callable[..., np.ndarray]) -> np.ndarray:
    """Iteratively reweighted least squares."""
    coefficients = step(*outcome.linearise(None))
    if outcome.family.gaussian:
        return coefficients
    for _ in range(_MAX_ITERATIONS):
        z, weights, skew = outcome.linearise(x @ coefficients)
        change = step(z, weights, skew) - coefficients
        moved = x @ change
        if weights @ moved**2 < _TOLERANCE:
            return coefficients + change
        # The likelihood is flat past the link's limit, where separation takes most of the curves.
        beyond = np.abs(x @ coefficients + outcome.offset) - outcome.family.link_limit
        stride = np.abs(moved) / (_LONGEST_STEP + np.maximum(beyond, 0))
        coefficients = coefficients + change / max(1, stride.max())
    raise ConvergenceError(
        f"The fit did not converge in {_MAX_ITERATIONS} iterations. Use fewer terms or a smaller "
        "basis.",
        code="not_converged",
    )
