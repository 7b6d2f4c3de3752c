"""Simulated studies whose truth is known. Time runs over [0, 1], and the response is ``y``."""

from __future__ import annotations

from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from curvemix.data import Curves
from curvemix.data.storage import Contents, Gridded, Ragged, Stored
from curvemix.errors import OptionError, check_choice, check_count

__all__ = ["MixedSimulation", "Simulation", "concurrent", "crossed", "fmm", "fosr"]

EFFECTS = ("smooth", "peaked", "null")
ERRORS = ("smooth", "rough", "heteroscedastic", "white")
GAPS = ("random", "dropout")

# Variance shares of the cosines 1, cos(pi t), ... that make up each kind of random curve.
_SHARES = {
    "error": (0.4, 0.25, 0.15, 0.1, 0.06, 0.04),
    "Intercept": (0.55, 0.25, 0.13, 0.07),
    "condition": (0.45, 0.3, 0.17, 0.08),
    "trial": (0.35, 0.25, 0.18, 0.12, 0.06, 0.04),
}
# Between the scores of a participant's intercept and slope curves.
_CORRELATION = 0.3


@dataclass(frozen=True, eq=False)
class Simulation:
    """Simulated curves, the formula that generated them, and its true coefficients."""

    data: Curves
    formula: str
    terms: tuple[str, ...]
    effect: str

    def truth(self, term: str, t: ArrayLike) -> np.ndarray:
        """The true coefficient curve of `term` at the times `t`."""
        check_choice("term", term, self.terms)
        return _coefficient(self.terms.index(term), self.effect, np.asarray(t, dtype=float))


@dataclass(frozen=True, eq=False)
class MixedSimulation(Simulation):
    """A `Simulation` with its random curves.

    A *source* is ``"Intercept"`` or ``"condition"`` (participants' curves) or ``"trial"``.
    """

    noise_variance: float
    _sd: dict[str, float] = field(repr=False)
    _scores: dict[str, np.ndarray] = field(repr=False)

    def random_curves(self, source: str, t: ArrayLike) -> np.ndarray:
        """The realised curves: (subject, time), or (curve, time) for ``"trial"``."""
        modes = self._modes(source, t)
        return self._scores[source] @ modes.T

    def variance(self, source: str, t: ArrayLike) -> np.ndarray:
        """The population variance of a source, or of ``"noise"``, at the times `t`."""
        check_choice("source", source, [*self._sd, "noise"])
        if source == "noise":
            return np.full(np.shape(t), self.noise_variance)
        return (self._modes(source, t) ** 2).sum(axis=-1)

    def covariance(self, a: str, b: str, t: ArrayLike) -> np.ndarray:
        """(time, time): the population covariance of source `a` (rows) with source `b`."""
        left, right = self._modes(a, np.atleast_1d(t)), self._modes(b, np.atleast_1d(t))
        if a != b and "trial" in (a, b):
            return np.zeros((len(left), len(right)))
        return (1.0 if a == b else _CORRELATION) * left @ right.T

    def _modes(self, source: str, t: ArrayLike) -> np.ndarray:
        check_choice("source", source, self._sd)
        return self._sd[source] * _modes(source, np.asarray(t, dtype=float))


def fosr(
    n_curves: int = 100,
    n_points: int = 50,
    *,
    effect: str = "smooth",
    errors: str = "smooth",
    missing: float = 0.0,
    gaps: str = "random",
    irregular: bool = False,
    seed: Any = 0,
) -> Simulation:
    """Independent curves from ``y ~ group + age``: two equal groups, and a standard normal age.

    `effect` shapes both slopes: ``"smooth"``, ``"peaked"`` or ``"null"``. `errors` have a variance
    near 1, and are ``"smooth"`` curves with a little noise, ``"rough"`` (Ornstein-Uhlenbeck),
    ``"heteroscedastic"`` over time and between groups, or ``"white"``. The share `missing` of the
    points is NaN, at ``"random"`` or by ``"dropout"``. `irregular` gives each curve its own times.

    >>> fosr(20, 30, effect="null").truth("age", [0.0, 0.5])
    array([0., 0.])
    """
    check_count("n_curves", n_curves)
    _check_common(n_points, effect, missing, gaps)
    check_choice("errors", errors, ERRORS)
    rng = _generator(seed)
    group = np.arange(n_curves) % 2
    age = rng.standard_normal(n_curves)
    t = _times(rng, n_curves, n_points, irregular)
    y = _mean(effect, t, group, age) + _errors(rng, errors, t, group)
    covariates = pd.DataFrame({"group": pd.Categorical.from_codes(group, ["a", "b"]), "age": age})
    data = _curves(t, _lose(rng, y, missing, gaps), covariates, ())
    return Simulation(data, "y ~ group + age", ("Intercept", "group[T.b]", "age"), effect)


def concurrent(
    n_curves: int = 100,
    n_points: int = 50,
    *,
    effect: str = "smooth",
    errors: str = "smooth",
    missing: float = 0.0,
    gaps: str = "random",
    irregular: bool = False,
    seed: Any = 0,
) -> Simulation:
    """Independent curves from ``y ~ x + age``, where x is itself a curve. Options as in `fosr`."""
    check_count("n_curves", n_curves)
    _check_common(n_points, effect, missing, gaps)
    check_choice("errors", errors, ERRORS)
    rng = _generator(seed)
    group, age = np.arange(n_curves) % 2, rng.standard_normal(n_curves)
    t = _times(rng, n_curves, n_points, irregular)
    x = np.cos(2 * np.pi * t) + _errors(rng, "smooth", t, group)
    y = _mean(effect, t, 0 * group, age) + x * _coefficient(1, effect, t)
    y += _errors(rng, errors, t, group)
    data = _curves(t, _lose(rng, y, missing, gaps), pd.DataFrame({"age": age}), ())
    return Simulation(data.assign(x=x.ravel()), "y ~ x + age", ("Intercept", "x", "age"), effect)


def fmm(
    n_subjects: int = 20,
    n_trials: int | tuple[int, int] = 10,
    n_points: int = 50,
    *,
    effect: str = "smooth",
    intercept_sd: float = 0.7,
    slope_sd: float = 0.4,
    trial_sd: float = 0.5,
    noise_sd: float = 0.3,
    missing: float = 0.0,
    gaps: str = "random",
    irregular: bool = False,
    seed: Any = 0,
) -> MixedSimulation:
    """Trials within participants, from ``y ~ group + condition + (1 + condition | subject)``.

    `group` differs between participants, and the 0/1 `condition` alternates within each.
    `n_trials` is a count, or ``(lo, hi)`` to draw each participant's, ends included. Each ``_sd``
    is the root of that source's variance averaged over time. The rest is as in `fosr`.

    >>> fmm(6, 4, 30).random_curves("condition", [0.0, 0.5]).shape
    (6, 2)
    """
    check_count("n_subjects", n_subjects)
    lo, hi = _trial_range(n_trials)
    _check_common(n_points, effect, missing, gaps)
    sd = {
        "Intercept": _check_sd("intercept_sd", intercept_sd),
        "condition": _check_sd("slope_sd", slope_sd),
        "trial": _check_sd("trial_sd", trial_sd),
    }
    _check_sd("noise_sd", noise_sd)
    rng = _generator(seed)
    counts = rng.integers(lo, hi + 1, n_subjects)
    subject = np.repeat(np.arange(n_subjects), counts)
    trial = np.arange(len(subject)) - (np.cumsum(counts) - counts)[subject]
    group = subject % 2
    condition = (trial + rng.integers(0, 2, n_subjects)[subject]) % 2

    shared, own = rng.standard_normal((2, n_subjects, len(_SHARES["Intercept"])))
    scores = {
        "Intercept": shared,
        "condition": _CORRELATION * shared + np.sqrt(1 - _CORRELATION**2) * own,
        "trial": rng.standard_normal((len(subject), len(_SHARES["trial"]))),
    }
    per_curve = {
        "Intercept": scores["Intercept"][subject],
        "condition": scores["condition"][subject] * condition[:, None],
        "trial": scores["trial"],
    }
    t = _times(rng, len(subject), n_points, irregular)
    y = _mean(effect, t, group, condition)
    for source, weights in per_curve.items():
        y += _combine(sd[source] * weights, _modes(source, t))
    y += noise_sd * rng.standard_normal(y.shape)

    groups = pd.Categorical.from_codes(group, ["a", "b"])
    covariates = pd.DataFrame(
        {"subject": subject, "trial": trial, "group": groups, "condition": condition}
    )
    return MixedSimulation(
        data=_curves(t, _lose(rng, y, missing, gaps), covariates, ("subject", "trial")),
        formula="y ~ group + condition + (1 + condition | subject)",
        terms=("Intercept", "group[T.b]", "condition"),
        effect=effect,
        noise_variance=float(noise_sd) ** 2,
        _sd=sd,
        _scores=scores,
    )


def crossed(
    n_subjects: int = 30,
    n_items: int = 20,
    n_points: int = 40,
    *,
    effect: str = "smooth",
    family: str = "gaussian",
    missing: float = 0.0,
    gaps: str = "random",
    seed: Any = 0,
) -> Simulation:
    """Every participant meets every item: ``y ~ group + length + condition``, with random curves.

    `group` belongs to participants, `length` to items and `condition` to trials. Participants have
    a random intercept and slope, and items and trials an intercept. `family` is ``"gaussian"``,
    ``"binomial"`` or ``"poisson"``, with the truth on the link scale. The rest is as in `fosr`.
    """
    check_count("n_subjects", n_subjects)
    check_count("n_items", n_items)
    _check_common(n_points, effect, missing, gaps)
    check_choice("family", family, ("gaussian", "binomial", "poisson"))
    rng, t = _generator(seed), np.linspace(0, 1, n_points)
    subject, item = np.divmod(np.arange(n_subjects * n_items), n_items)
    group, length = subject % 2, rng.standard_normal(n_items)[item]
    condition = rng.integers(0, 2, len(subject))

    def curves(kind: str, count: int, sd: float) -> np.ndarray:
        return _combine(sd * rng.standard_normal((count, len(_SHARES[kind]))), _modes(kind, t))

    y = _mean(effect, t, group, length) + condition[:, None] * _coefficient(3, effect, t)
    y += curves("Intercept", n_subjects, 0.7)[subject] + curves("error", n_items, 0.5)[item]
    y += condition[:, None] * curves("condition", n_subjects, 0.3)[subject]
    y += curves("trial", len(subject), 0.5)
    if family == "gaussian":
        y += 0.3 * rng.standard_normal(y.shape)
    else:
        y = 1.0 * (
            y > rng.logistic(size=y.shape) if family == "binomial" else rng.poisson(np.exp(y))
        )
    covariates = pd.DataFrame({"subject": subject, "item": item}).assign(
        group=pd.Categorical.from_codes(group, ["a", "b"]), length=length, condition=condition
    )
    return Simulation(
        _curves(t, _lose(rng, y, missing, gaps), covariates, ("subject", "item")),
        "y ~ group + length + condition + (1 + condition | subject) + (1 | item)",
        ("Intercept", "group[T.b]", "length", "condition"),
        effect,
    )


def _coefficient(position: int, effect: str, t: np.ndarray) -> np.ndarray:
    """The intercept (0), the group difference (1), or another slope."""
    if position == 0:
        return 1 + np.sin(2 * np.pi * t)
    if effect == "null":
        return np.zeros_like(t)
    if effect == "peaked":
        height, centre, width = (1.5, 0.35, 0.04) if position == 1 else (0.8, 0.7, 0.06)
        return height * np.exp(-0.5 * ((t - centre) / width) ** 2)
    return np.sin(np.pi * t) ** 2 if position == 1 else 0.5 * np.cos(1.5 * np.pi * t)


def _mean(effect: str, t: np.ndarray, group: np.ndarray, other: np.ndarray) -> np.ndarray:
    intercept, difference, slope = (_coefficient(position, effect, t) for position in range(3))
    return intercept + group[:, None] * difference + other[:, None] * slope


def _modes(kind: str, t: np.ndarray) -> np.ndarray:
    """(..., mode): functions whose squares sum to a variance that averages 1 over [0, 1]."""
    shares = np.array(_SHARES[kind])
    k = np.arange(len(shares))
    cosines = np.sqrt(shares * np.where(k > 0, 2, 1)) * np.cos(np.pi * k * t[..., None])
    # Squared cosines are symmetric about the middle, so this tilt keeps the average variance.
    tilt = {"error": 0.0, "Intercept": -0.8, "condition": 1.4, "trial": 0.8}[kind]
    return cosines * np.sqrt(1 + tilt * (np.clip(t, 0, 1)[..., None] - 0.5))


def _combine(scores: np.ndarray, modes: np.ndarray) -> np.ndarray:
    return scores @ modes.T if modes.ndim == 2 else np.einsum("ik,itk->it", scores, modes)


def _times(rng: np.random.Generator, n_curves: int, n_points: int, irregular: bool) -> np.ndarray:
    if irregular:
        return np.sort(rng.random((n_curves, n_points)), axis=1)
    return np.linspace(0, 1, n_points)


def _errors(rng: np.random.Generator, kind: str, t: np.ndarray, group: np.ndarray) -> np.ndarray:
    noise = rng.standard_normal((len(group), t.shape[-1]))
    if kind == "white":
        return noise
    if kind == "rough":
        memory = np.exp(-np.diff(t) / 0.15)
        noise[:, 1:] *= np.sqrt(1 - memory**2)
        for step in range(1, noise.shape[1]):
            noise[:, step] += memory[..., step - 1] * noise[:, step - 1]
        return noise
    scores = rng.standard_normal((len(group), len(_SHARES["error"])))
    errors = np.sqrt(1 - 0.25**2) * _combine(scores, _modes("error", t)) + 0.25 * noise
    if kind == "heteroscedastic":
        errors *= (0.4 + 1.1 * t) * np.where(group == 1, 1.3, 0.65)[:, None]
    return errors


def _lose(rng: np.random.Generator, y: np.ndarray, missing: float, gaps: str) -> np.ndarray:
    """Blank the share `missing` of the points, on average. Every curve keeps at least one."""
    if missing == 0:
        return y
    n_curves, n_points = y.shape
    if gaps == "random":
        draws = rng.random(y.shape)
        lost = (draws < missing) & (draws < draws.max(axis=1, keepdims=True))
    else:
        # Some curves stay whole, so that the end of the domain is still observed.
        root = np.sqrt(missing)
        share = rng.beta(2 * root, 2 * (1 - root), n_curves) * (rng.random(n_curves) < root)
        lost = np.arange(n_points) >= np.maximum(1, np.round((1 - share) * n_points))[:, None]
    return np.where(lost, np.nan, y)


def _curves(t: np.ndarray, y: np.ndarray, covariates: pd.DataFrame, ids: tuple[str, ...]) -> Curves:
    layout: Gridded | Ragged
    if t.ndim == 1:
        layout = Gridded(t, len(y))
    else:
        layout, y = Ragged(t.reshape(-1), y.shape[1] * np.arange(len(y) + 1)), y.reshape(-1)
    return Curves(Contents(layout, {"y": Stored(y)}, covariates, ids))


def _generator(seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError) as error:
        raise OptionError(f"seed must be a non-negative integer, not {seed!r}.") from error


def _check_sd(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < np.inf:
        raise OptionError(f"{name} must be zero or a positive number, not {value!r}.")
    return float(value)


def _check_common(n_points: int, effect: str, missing: Any, gaps: str) -> None:
    check_count("n_points", n_points)
    check_choice("effect", effect, EFFECTS)
    check_choice("gaps", gaps, GAPS)
    if not isinstance(missing, Real) or not 0 <= float(missing) < 1:
        raise OptionError(f"missing must be a share, at least 0 and below 1, not {missing!r}.")


def _trial_range(n_trials: Any) -> tuple[int, int]:
    ends = tuple(n_trials) if isinstance(n_trials, tuple | list) else (n_trials, n_trials)
    for end in ends:
        check_count("n_trials", end)
    if len(ends) != 2 or ends[0] > ends[1]:
        raise OptionError(f"n_trials must be a count, or (lo, hi) with lo <= hi, not {n_trials!r}.")
    return ends[0], ends[1]
