"""A mixed model's first stage, as the values that r_reference/mixed.R takes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from curvemix.linalg.mode_blocks import regroup
from curvemix.linalg.regressors import Points, combine_channels
from curvemix.regression.mixed.covariance import Component
from curvemix.regression.mixed.elimination import Tier
from curvemix.regression.mixed.laplace import link_variance
from curvemix.regression.mixed.record import MixedFit
from curvemix.regression.mixed.structure import Structure
from curvemix.regression.mixed.working import WorkingPart
from curvemix.regression.problem import Problem

Columns = dict[str, np.ndarray | None]


def long_columns(problem: Problem, blocks: Iterable[tuple[Points, Columns]]) -> dict[str, Any]:
    """The curve, time, y and further columns of every observed point, by curve and then time."""
    positions, pieces = np.arange(len(problem.design.rows)), []
    for (rows, t, y, _), more in blocks:
        named = {"curve": positions[rows][:, None], "t": t, "y": y} | more
        seen = ~np.isnan(y)
        pieces.append(
            {k: np.broadcast_to(v, y.shape)[seen] for k, v in named.items() if v is not None}
        )
    joined = {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
    order = np.lexsort((joined["t"], joined["curve"]))
    return {name: values[order] for name, values in joined.items()}


def ordered_components(mixed: MixedFit) -> list[Component]:
    """In lme4's order, more groups first: the curves' own deviation, then each factor's."""
    counts = [*(len(factor.levels) for factor in mixed.structure.factors), np.inf]
    return sorted(mixed.components, key=lambda own: -counts[own.tier])


def component_terms(component: Component, q: int) -> np.ndarray:
    """Positions of a component's terms among its tier's."""
    return component.rows[::q] // q if component.frequencies is None else component.rows


def model_arguments(problem: Problem, mixed: MixedFit) -> dict[str, Any]:
    """The data and the form of the model, in standardised columns and modes."""
    structure, size = mixed.structure, problem.spectrum.modes.size
    names = [f"channel {c}" for c in range(1, structure.n_channels)]
    blocks = (
        (points, extras._asdict() | dict(zip(names, points.channels[1:], strict=True)))
        for points, extras in problem.design.points()
    )
    long = long_columns(problem, blocks)
    data = {
        "y": long["y"],
        "offset": long.get("offset"),
        "trials": long.get("trials"),
        "channels": np.column_stack([long[name] for name in names]) if names else None,
        "more": _by_channel(structure, structure.tiers[-1])[1:],
        "curve": long["curve"] + 1,
        "point": np.searchsorted(problem.times, long["t"]) + 1,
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
    return {"data": data, "terms": terms}


def _by_channel(structure: Structure, tier: Tier) -> list[np.ndarray]:
    """The (curve, term) weights of every channel, the scalars' first."""
    own = {span.start // structure.joint.size: weights for span, weights in tier.pieces}
    return [own.get(c, np.zeros(tier.weights.shape)) for c in range(structure.n_channels)]


def _term(mixed: MixedFit, component: Component, n_curves: int) -> dict[str, Any]:
    structure, groups = mixed.structure, np.arange(n_curves)
    z, *more = (np.full((n_curves, 1), float(c == 0)) for c in range(structure.n_channels))
    if component.tier < len(structure.factors):
        tier, own = (
            structure.tiers[component.tier],
            component_terms(component, structure.modes.size),
        )
        groups = tier.codes
        z, *more = (weights[:, own] for weights in _by_channel(structure, tier))
    return {"groups": groups + 1, "z": z, "more": more, "frequencies": component.frequencies}


def working_arguments(problem: Problem, mixed: MixedFit) -> dict[str, Any]:
    """The fitted link at every point, and its posterior variance, which set a working model."""
    fit, joint = mixed.posterior.fit, mixed.structure.joint
    (part,) = fit.likelihood.parts
    assert isinstance(part, WorkingPart)
    covariance = part.random_covariance(fit)
    assert problem.own_curves is not None
    curves = problem.own_curves[1]

    def columns(points: Points) -> Columns:
        link = combine_channels(points, joint, curves)
        return {"link": link, "variance": link_variance(points, mixed.structure.modes, covariance)}

    long = long_columns(problem, ((own, columns(own)) for own, _ in problem.design.points()))
    return {"link": long["link"], "variance": long["variance"]}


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
    long = long_columns(problem, ((points, {}) for points in problem.points()))
    curve, t, y = long["curve"], long["t"], long["y"]
    intercept = bool(design.columns[0] == "Intercept" and not design.constant[0])
    random = [
        {"groups": factor.codes + 1, "slope": None if name == "Intercept" else z}
        for factor in design.random
        for name, z in zip(factor.columns, factor.z.T, strict=True)
    ]
    slopes = slice(int(intercept), None)
    fixed = {"x": design.x[:, slopes], "constant": design.constant[slopes], "intercept": intercept}
    return {"y": y, "curve": curve + 1, "time": t, **fixed, "random": random}
