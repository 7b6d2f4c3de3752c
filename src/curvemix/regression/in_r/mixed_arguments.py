"""A mixed model, as the values that r_reference/mixed_model.R and its neighbours take."""

from __future__ import annotations

from typing import Any

import numpy as np

from curvemix.bridge.call import RResult, call_r
from curvemix.linalg.mode_blocks import regroup
from curvemix.regression.in_r.design import standardising, table_for_r
from curvemix.regression.mixed.cells import time_cells
from curvemix.regression.mixed.covariance import SHAPE_BOUNDS, Component
from curvemix.regression.mixed.first_stage import MixedFit
from curvemix.regression.mixed.parts import CompletePart
from curvemix.regression.mixed.pointwise import stretches
from curvemix.regression.mixed.same_time_fit import SameTimeFit
from curvemix.regression.mixed.structure import Structure
from curvemix.regression.problem import Problem
from curvemix.terms import Design


def ordered_components(mixed: MixedFit) -> list[Component]:
    """In lme4's order, more groups first: the curves' own deviation, then each factor's."""
    counts = [*(len(factor.levels) for factor in mixed.structure.factors), np.inf]
    return sorted(mixed.components, key=lambda own: -counts[own.tier])


def component_terms(component: Component, q: int) -> np.ndarray:
    """Positions of a component's terms among its tier's."""
    unstructured = component.frequencies is None and component.n_copies == 1
    return component.rows[::q] // q if unstructured else component.rows


def call_model(problem: Problem, mixed: MixedFit, function: str, **arguments: Any) -> RResult:
    """Call an R function on the data and terms that R makes from the table and the formula."""
    design, structure = problem.design, mixed.structure
    form = {
        "time": problem.times,
        "basis": structure.joint.evaluate(problem.times),
        "fixed": np.arange(problem.spectrum.modes.size) + 1,
        "random": np.arange(structure.joint.size)[structure.span] + 1,
        "channel": design.channel_of(),
        "standardising": standardising(problem),
        "terms": [_term(design, structure, component) for component in ordered_components(mixed)],
    }
    if not isinstance(mixed, SameTimeFit) and mixed.likelihood.unidentified.any():
        # What the data cannot see is not estimated, and stays where the pilot fit put it.
        hidden = regroup(mixed.likelihood.unidentified, 1)[0]
        values, vectors = np.linalg.eigh(hidden)
        form["kept"] = vectors[:, values < 0.5]
        form["held"] = hidden @ problem.unshifted(mixed.pilot).ravel()
    table = table_for_r(design, problem.units)
    return call_r("mixed_model", "mixed_call", table=table, form=form, name=function, **arguments)


def _term(design: Design, structure: Structure, component: Component) -> dict[str, Any]:
    term = {"frequencies": component.frequencies, "channel": 0, "transform": np.ones((1, 1))}
    if component.tier == len(structure.factors):
        return term
    factor, own = (
        structure.factors[component.tier],
        component_terms(component, structure.modes.size),
    )
    return term | {
        "factor": design.random.index(factor) + 1,
        "channel": design.channel_of(factor),
        "transform": structure.transforms[component.tier][:, own],
    }


def fit_arguments(problem: Problem, mixed: MixedFit) -> dict[str, Any]:
    """The `fit` of r_reference/mixed_summary.R."""
    fit = solution(mixed) | {
        "pilot": problem.unshifted(mixed.pilot).T,
        "stretch": stretches(problem).index(problem.times) + 1,
    }
    if mixed.structure.filled:
        (part,) = mixed.likelihood.parts
        assert isinstance(part, CompletePart)
        fit["filled"] = {"products": part.products, "squares": part.squares.sum()}
    if (penalty := mixed.likelihood.penalty) is not None:
        assert problem.own_curves is not None
        link = np.hstack(list(problem.own_curves[1].values()))
        given: dict[str, Any] = {"link": link, "penalty": penalty.ravel(), "ceiling": mixed.ceiling}
        shape = {"shape": problem.family.shape} if problem.family.shape_name else {}
        if mixed.structure.refitted:
            cell = time_cells(problem).index(problem.times) + 1
            given["refit"] = {"cell": cell, "columns": problem.design.channel_of() > 0}
        fit["family"] = {"name": problem.family.name} | given | shape
    return fit


def solution(mixed: MixedFit) -> dict[str, Any]:
    """Python's covariance parameters as a start for R."""
    parameters = []
    for component in ordered_components(mixed):
        # A Cholesky factor that a singular covariance has too.
        upper = np.asarray(np.linalg.qr(component.root.T, mode="r"))
        upper *= np.where(np.diag(upper) < 0, -1, 1)[:, None]
        parameters.append(np.concatenate([upper[np.triu_indices(len(upper))], component.shape]))
    options = mixed.structure.options
    bounds = SHAPE_BOUNDS if options.covariance == "smooth" else None
    return {
        "parameters": parameters,
        "memory": mixed.memory,
        "shape_bounds": bounds,
        "reml": options.reml,
    }


def usual_arguments(problem: Problem) -> dict[str, Any]:
    """For r_reference/mixed_usual.R, in the user's own columns."""
    design = problem.design
    positions, pieces = np.arange(len(design.rows)), []
    for rows, t, y, _ in problem.points():
        columns = np.broadcast_arrays(positions[rows][:, None], t, y)
        pieces.append([own[~np.isnan(y)] for own in columns])
    curve, t, y = map(np.concatenate, zip(*pieces, strict=True))
    intercept = bool(design.columns[0] == "Intercept" and not design.constant[0])
    random = [
        {"groups": factor.codes + 1, "slope": None if name == "Intercept" else z}
        for factor in design.random
        for name, z in zip(factor.columns, factor.z.T, strict=True)
    ]
    slopes = slice(int(intercept), None)
    fixed = {"x": design.x[:, slopes], "constant": design.constant[slopes], "intercept": intercept}
    return {"y": y, "curve": curve + 1, "time": t, **fixed, "random": random}
