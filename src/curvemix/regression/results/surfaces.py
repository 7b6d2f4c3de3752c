"""Tables of the surfaces of ``s()`` and ``ff()`` terms."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from curvemix.errors import FormulaError, OptionError, first_few, unknown_name
from curvemix.regression.model import RegressionModel
from curvemix.regression.results.tables import Curve, curve_table
from curvemix.terms import Design
from curvemix.terms.surfaces import Surface, integral_of

# Each twentieth of the range.
_POINTS = 21
_UNCLAIMED = {"df": 1.0, "p_value": 1.0, "estimable": False}
_UNCLAIMED |= {"se": np.inf, "upper": np.inf, "band_upper": np.inf}
_UNCLAIMED |= {"lower": -np.inf, "band_lower": -np.inf}


def surface_terms(design: Design, kind: str | None = None) -> list[str]:
    return list(dict.fromkeys(own.term for own in design.surfaces if kind in (None, own.kind)))


def surfaces_of(design: Design, term: str | None) -> list[Surface]:
    """Those of one term, which need not be named if it is the only one."""
    terms = surface_terms(design)
    if not terms:
        raise FormulaError("The formula has no s() or ff() term, and so no surface. Use coef().")
    name = terms[0] if term is None and len(terms) == 1 else design.terms.find(term)
    if name not in terms:
        raise FormulaError(unknown_name("term with a surface", term, terms))
    return [surface for surface in design.surfaces if surface.term == name]


def nonlinear_part(design: Design, term: object) -> tuple[str, np.ndarray]:
    """A name, and the (r, p) contrasts that are zero if an ``s()`` term is a straight line."""
    surfaces = surfaces_of(design, str(term))
    if surfaces[0].kind != "s":
        raise OptionError(f"nonlinear=True is for an s() term, and {term!r} is linear by design.")
    bends = np.concatenate([surface.columns[1:] for surface in surfaces])
    return bend_name(surfaces[0].term), np.eye(len(design.columns))[bends]


def bend_name(term: str) -> str:
    return f"{term}, non-linearity"


def surface_table(
    models: Mapping[str, RegressionModel],
    term: str | None,
    t: np.ndarray,
    s: ArrayLike | None,
    level: float,
) -> pd.DataFrame:
    """One row for each s and t, with a band that holds over all of the term's surfaces."""
    family, alongs = [], []
    for channel, model in models.items():
        for surface in surfaces_of(model.problem.design, term):
            labels = {"term": surface.name} | ({"channel": channel} if len(models) > 1 else {})
            whole = np.linspace(*surface.domain, max(_POINTS, 2 * surface.size + 1))
            family += _curves(model, surface, labels, _points(surface, s, whole))
            alongs += [] if s is None else _curves(model, surface, labels, whole)
    table = curve_table([[*family, *alongs]], t, level).iloc[: len(family) * len(t)]
    if is_coarse(model.problem.design, surface):
        table = table.assign(**_UNCLAIMED)
    names = [name for name in table if name not in ("t", "s")]
    first = len(labels)
    if surface.kind != "lag":
        return table[[*names[:first], "t", "s", *names[first:]]]
    table = table.assign(lag=table["s"], s=table["t"] - table["s"])
    table = table[[*names[:first], "t", "s", "lag", *names[first:]]]
    if model.fit.constant[surface.columns[0]]:
        return table
    slack = 1e-9 * np.ptp(surface.reach)
    inside = table["s"].between(surface.reach[0] - slack, surface.reach[1] + slack)
    inside &= table["t"].between(*integral_of(model.problem.design._coding, surface).window)
    return table[inside].reset_index(drop=True)


def is_constant(design: Design, surface: Surface) -> bool:
    return bool(design.constant[surface.columns[0]])


def is_coarse(design: Design, surface: Surface) -> bool:
    return surface.kind != "s" and integral_of(design._coding, surface).coarse


def named_edf(design: Design, edf: np.ndarray) -> pd.Series:
    """The columns' effective degrees of freedom, added up within each surface."""
    names = np.array(design.columns, object)
    for surface in design.surfaces:
        names[surface.columns] = surface.name
    return pd.Series(edf, list(names), name="edf").groupby(level=0, sort=False).sum()


def surface_weights(design: Design, surface: Surface, s: np.ndarray) -> np.ndarray:
    """(s, p) the contrasts whose curves are the surface at `s`."""
    weights = np.zeros((len(s), len(design.columns)))
    weights[:, surface.columns] = surface.functions(s)
    return weights


def _curves(
    model: RegressionModel, surface: Surface, labels: Mapping[str, object], s: np.ndarray
) -> list[Curve]:
    weights = surface_weights(model.problem.design, surface, s)
    return [Curve({**labels, "s": at}, model.fit, own) for at, own in zip(s, weights, strict=True)]


def _points(surface: Surface, s: ArrayLike | None, default: np.ndarray) -> np.ndarray:
    if s is None:
        return default
    try:
        points = np.atleast_1d(np.asarray(s, float))
    except (TypeError, ValueError):
        points = np.zeros(0)
    if points.ndim != 1 or not 0 < len(points) <= 1000:
        raise OptionError(f"s must be a list of 1 to 1,000 values of {surface.axis}, not {s!r}.")
    (low, high), slack = surface.domain, 0.1 * np.ptp(surface.domain)
    if (outside := ~((points >= low - slack) & (points <= high + slack))).any():
        raise OptionError(
            f"s has values ({first_few(f'{v:g}' for v in points[outside])}) far outside those of "
            f"{surface.axis}, which run from {low:g} to {high:g}. Use the same units."
        )
    return points
