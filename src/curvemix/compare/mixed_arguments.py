"""A mixed model's first stage, as the values that r_reference/mixed.R takes."""

from __future__ import annotations

from typing import Any

import numpy as np

from curvemix.models.regression.mixed import MixedFit
from curvemix.models.regression.problem import Problem
from curvemix.numerics.mixed.covariance import Component
from curvemix.numerics.mode_blocks import regroup


def observations(problem: Problem) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The curve, time and value of every observed point, in order of curve and then of time."""
    positions, pieces = np.arange(len(problem.design.rows)), []
    for rows, times, (values,) in problem.blocks():
        seen = ~np.isnan(values)
        curve = positions[rows][np.nonzero(seen)[0]]
        pieces.append((curve, np.broadcast_to(times, values.shape)[seen], values[seen]))
    curve, t, y = (np.concatenate(column) for column in zip(*pieces, strict=True))
    order = np.lexsort((t, curve))
    return curve[order], t[order], y[order]


def ordered_components(mixed: MixedFit) -> list[Component]:
    """In lme4's order, more groups first: the curves' own deviation, then each factor's."""
    n_factors = len(mixed.structure.factors)
    return sorted(mixed.components, key=lambda own: -1 if own.tier == n_factors else own.tier)


def component_terms(component: Component, q: int) -> np.ndarray:
    """Positions of a component's terms among its tier's."""
    return component.rows[::q] // q if component.frequencies is None else component.rows


def model_arguments(problem: Problem, mixed: MixedFit) -> dict[str, Any]:
    """The data and the form of the model, in standardised columns and modes."""
    structure, size = mixed.structure, problem.spectrum.modes.size
    curve, t, y = observations(problem)
    data = {
        "y": y,
        "curve": curve + 1,
        "point": np.searchsorted(problem.times, t) + 1,
        "time": problem.times,
        "basis": structure.joint.evaluate(problem.times),
        "fixed": np.arange(size) + 1,
        "random": np.arange(structure.joint.size)[structure.span] + 1,
        "x": problem.columns.x,
    }
    if mixed.likelihood.unidentified.any():
        # What the data cannot see is not estimated, and stays where the pilot fit put it.
        hidden = regroup(mixed.likelihood.unidentified, 1)[0]
        values, vectors = np.linalg.eigh(hidden)
        data["kept"] = vectors[:, values < 0.5]
        data["held"] = hidden @ problem.unshifted(mixed.pilot).ravel()
    terms = [
        _term(mixed, component, len(problem.columns.x)) for component in ordered_components(mixed)
    ]
    return {"data": data, "terms": terms, "reml": structure.options.reml}


def _term(mixed: MixedFit, component: Component, n_curves: int) -> dict[str, Any]:
    structure = mixed.structure
    groups, z = np.arange(n_curves), np.ones((n_curves, 1))
    if component.tier < len(structure.factors):
        tier = structure.tiers[component.tier]
        groups, z = tier.groups, tier.weights[:, component_terms(component, structure.modes.size)]
    return {"groups": groups + 1, "z": z, "frequencies": component.frequencies}


def memory_bounds(problem: Problem) -> np.ndarray:
    """Limits of log(tau): from no correlation at all, to nearly perfect along a whole curve."""
    curve, t, _ = observations(problem)
    gaps = np.diff(t)[np.diff(curve) == 0]
    longest = np.bincount(curve[1:][np.diff(curve) == 0], gaps).max()
    return np.log([gaps.min() / 20, 1000 * longest])


def solution(mixed: MixedFit) -> dict[str, Any]:
    """Python's covariance parameters as a start for R."""
    parameters = []
    for component in ordered_components(mixed):
        # A Cholesky factor that a singular covariance has too.
        upper = np.asarray(np.linalg.qr(component.root.T, mode="r"))
        upper *= np.where(np.diag(upper) < 0, -1, 1)[:, None]
        parameters.append(np.concatenate([upper[np.triu_indices(len(upper))], component.shape]))
    return {"parameters": parameters, "memory": mixed.memory}


def usual_arguments(problem: Problem) -> dict[str, Any]:
    """For r_reference/mixed_usual.R, in the user's own columns."""
    design = problem.design
    curve, t, y = observations(problem)
    intercept = bool(design.columns[0] == "Intercept" and not design.constant[0])
    random = [
        {"groups": factor.codes + 1, "slope": None if name == "Intercept" else z}
        for factor in design.random
        for name, z in zip(factor.columns, factor.z.T, strict=True)
    ]
    slopes = slice(int(intercept), None)
    fixed = {"x": design.x[:, slopes], "constant": design.constant[slopes], "intercept": intercept}
    return {"y": y, "curve": curve + 1, "time": t, **fixed, "random": random}
