"""Refit a scalar-on-function regression in R, by r_reference/sofr.R."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from curvemix.bridge.call import call_r
from curvemix.bridge.comparison import Comparison, Row
from curvemix.bridge.diagnosis import NO_REFUND, has_refund, r_versions
from curvemix.bridge.pairs import Answer, Pair, search_notes
from curvemix.errors import RError
from curvemix.linalg.bases import SplineBasis
from curvemix.linalg.grids import even_grid
from curvemix.plotting.comparison import Panel
from curvemix.regression.in_r import design as design_in_r
from curvemix.scalar.model import ScalarModel
from curvemix.scalar.modes import margins
from curvemix.terms.integrals import Integral
from curvemix.terms.surfaces import Surface

PACKAGES = ("mgcv",)
_OPTIMISED = (
    2e-3,
    "each side runs its own REML search, and the criterion is flat near its optimum.",
)
_SEPARATED = "The estimates are kept finite by a rule that R does not have, so R was not asked."
_NO_CURVE = "No predictor is a curve, so R was not asked."
_USUAL = "pfr's defaults are 10 thin-plate splines, Simpson's rule and independent curves."
_UNJUDGED = (
    "the choice of basis and of its identified directions",
    "degrees of freedom, intervals, bands and tests",
    "held-out accuracy",
)
# pfr takes about 10 s and 1 GB on this many points.
_MOST_FOR_PFR = 2e6


def compare_scalar(model: ScalarModel, seconds: float) -> Comparison:
    """Have R fit the same model, and judge the fit against it."""
    if model.fit.separated:
        return Comparison(notes=[_SEPARATED])
    if not model.given.integrals:
        return Comparison(notes=[_NO_CURVE])
    answer = ask_r(model)
    design, *found = pairs(model, answer)
    rows = [design.row(design_in_r.R_FUNCTION)]
    if not found:
        return design_in_r.differing(rows)
    rows += [found[0].row("mgcv::gam", seconds, answer["fit_seconds"])]
    rows += [pair.row("mgcv::gam") for pair in found[1:]]
    surfaces, time = model.design.surfaces, model.design.data.time_name
    curves = (np.split(np.asarray(side), len(surfaces)) for side in (found[0].python, found[0].r))
    panels = [
        Panel(own.name, even_grid(*own.domain), ours, theirs, own.axis if own.kind == "s" else time)
        for own, ours, theirs in zip(surfaces, *curves, strict=True)
    ]
    try:
        more, notes = _pfr_rows(model, answer, seconds)
    except RError as error:
        more, notes = [], [f"pfr could not fit these data. {error}"]
    unjudged = [*_UNJUDGED, *design_in_r.unjudged(answer["design"])] + [
        f"the covariance that predicts the gaps of {name}"
        for name, own in model.given.integrals.items()
        if own.predicted
    ]
    versions = r_versions(PACKAGES + ("refund",) * bool(more))
    return Comparison(rows + more, panels, versions, search_notes(answer) + notes, None, unjudged)


def ask_r(model: ScalarModel) -> Answer:
    """R's design and fit."""
    start = {"first": model.fit.first_smoothing, "last": model.fit.smoothing}
    result = call_r("sofr", "sofr", **_arguments(model), start=start)
    answer = {key: value for key, value in result.value.items() if value is not None}
    return answer | {"warnings": result.warnings, "fit_seconds": result.seconds}


def pairs(model: ScalarModel, answer: Answer) -> list[Pair]:
    """The design; and, if R's is the same, what the fit prints."""
    design, outcome, fit, theirs = model.design, model.outcome, model.fit, answer["design"]
    x = np.column_stack([outcome.y, outcome.offset, outcome.trials, design.x])
    same = design_in_r._pair(
        "design",
        [design.rows + 1, model.units.codes + 1, 0, x],
        [theirs["rows"], theirs["unit"], theirs["surplus"], theirs["x"]],
    )
    if not same.agrees:
        return [same]
    transform = model.modes.transform
    rows = np.vstack([_values(own) @ transform[own.columns] for own in design.surfaces])
    curves = fit.light.infer(rows, fit.coefficients, 0.95)
    scalars = fit.light.infer(transform[design.plain], fit.coefficients, 0.95, exact=True)
    each = np.abs(answer["curves"]["estimate"]).reshape(len(design.surfaces), -1)
    sizes = np.repeat(each.max(axis=1), each.shape[1])
    estimates, errors = answer["scalars"]["estimate"], answer["scalars"]["se"]
    known = np.concatenate([curves.estimable, scalars.estimable])
    se = np.concatenate([answer["curves"]["se"], errors])[known]
    link = model.modes.x @ fit.coefficients
    found = [
        ("estimate", curves.estimate, answer["curves"]["estimate"], sizes),
        ("scalar coefficients", scalars.estimate, estimates, np.abs(estimates) + errors),
        ("fitted values", link, answer["link"], np.ptp(answer["link"])),
        ("edf", fit.edf, answer["edf"], answer["edf"]),
        ("se", np.concatenate([curves.se, scalars.se])[known], se, se),
    ]
    if fit.rivals:
        edges, reach = [own.edges(rows, 0.95) for own in fit.rivals], answer["rivals"]
        ours = np.concatenate([np.min(edges, axis=(0, 1)), np.max(edges, axis=(0, 1))])
        found.append(
            ("reach of narrow peaks", ours, reach, np.tile(np.ptp(reach.reshape(2, -1), axis=0), 2))
        )
    return [same, *(Pair(*own, *_OPTIMISED) for own in found if len(own[1]))]


def _values(surface: Surface) -> np.ndarray:
    return surface.functions(even_grid(*surface.domain))


def _arguments(model: ScalarModel) -> dict[str, Any]:
    given, design = model.given, model.design
    extras: dict[str, Any] = {name: (own.expression,) for name, own in given._extras.items()}
    table = design_in_r.table_for_r(replace(design, _extras=extras), model.units)
    table["covariates"][given.outcome] = design_in_r._column(design.data.covariates[given.outcome])
    surfaces = []
    for own in design.surfaces:
        integral = given.integral(own)
        lower = [design.surfaces.index(each) + 1 for each in margins(design.surfaces, own)]
        surfaces.append(
            {"columns": own.columns + 1, "values": _values(own), "margins": lower}
            | {"predictor": integral and integral.variable}
        )
    return {
        "table": table | {"outcome": given.outcome},
        "predictors": {
            key.name: _predictor(model, own) | {"text": str(key.tree)}
            for key, own in design._coding.integrals.items()
        },
        "surfaces": surfaces,
        "family": model.outcome.family.name,
    }


def _predictor(model: ScalarModel, own: Integral) -> dict[str, Any]:
    basis = own.functions.parent
    return {
        "nodes": own.nodes,
        "splines": basis.evaluate(own.nodes),
        "penalty": basis.penalty,
        "null": basis.null_dimension,
        "matrix": own.functions.matrix,
        "gaps": design_in_r.gaps_for_r(own, model.design),
    }


def _pfr_rows(model: ScalarModel, answer: Answer, seconds: float) -> tuple[list[Row], list[str]]:
    """pfr with our splines and with its own defaults; or else a note that says why not."""
    design, integrals = model.design, model.given.integrals
    if any(own.name not in integrals for own in design.surfaces) or not design.plain.any():
        return [], ["pfr is run only for models that add curves to ordinary terms."]
    if len(design.rows) * sum(len(own.nodes) for own in integrals.values()) > _MOST_FOR_PFR:
        return [], ["pfr was not run, because it is slow on this many points."]
    if not has_refund():
        return [], [NO_REFUND]
    bases = [own.functions.parent for own in integrals.values()]
    same = all(isinstance(basis, SplineBasis) and basis.order == 2 for basis in bases)
    # pfr cannot start from the better optimum that gam was given.
    same &= "criteria" not in answer
    fits = call_r(
        "sofr", "sofr_by_pfr", **_arguments(model), scale=answer["scale"], same=same
    ).value
    coefficients, rows = model.modes.transform @ model.fit.coefficients, []
    ours = {
        own.name: own.functions(integrals[own.name].nodes) @ coefficients[own.columns]
        for own in design.surfaces
    }
    python = np.concatenate(list(ours.values()))
    sizes = np.concatenate([np.full(len(own), np.abs(own).max()) for own in ours.values()])
    for key, name in (("same", "estimate, by pfr"), ("usual", "usual coefficients")):
        if key in fits:
            theirs = np.concatenate([fits[key]["estimate"][term] for term in ours])
            pair = Pair(name, python, theirs, sizes, *_OPTIMISED)
            row = pair.row("refund::pfr", seconds, fits[key]["fit_seconds"])
            rows.append(row if key == "same" else replace(row, tolerance=None, reason=_USUAL))
    return rows, []
