"""What a summary, a figure and a methods paragraph say of ``s()`` and ``ff()`` terms."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from curvemix.errors import check_choice
from curvemix.linalg.grids import evenly_chosen
from curvemix.output.pictures import Drawing
from curvemix.output.report import ANSWER
from curvemix.output.sections import Section
from curvemix.plotting.bands import Estimate, Findings, plot_estimates
from curvemix.plotting.maps import EffectMap, plot_effect_maps
from curvemix.plotting.style import Colors, Where
from curvemix.regression.model import RegressionModel
from curvemix.regression.results.estimates import Estimates
from curvemix.regression.results.figures import MOST_CHANNEL_PANELS, excluding_zero
from curvemix.regression.results.surfaces import is_coarse, is_constant, surface_terms, surfaces_of
from curvemix.terms.integrals import COARSE, FILLED
from curvemix.terms.surfaces import Surface, integral_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# As fine as a panel can show.
_TIMES, _ACROSS = 150, 61


def surface_figure(
    fit: Estimates,
    term: str | None,
    level: float,
    channels: str | Sequence[str] | None,
    ax: Where,
    colors: Colors,
) -> Figure:
    """A map of each surface of a term; or a curve, if the term is constant over time."""
    surface, table = surfaces_of(fit.design, term)[0], fine_table(fit, term, level)
    channels = [channels] if isinstance(channels, str) else channels or list(fit._models)
    for name in channels:
        check_choice("channel", name, fit._models)
    family, panels = fit.model.problem.family, []
    for (name, channel), rows in table.groupby(["term", "channel"], sort=False):
        if channel in channels:
            title = f"{name}: {channel}" if len(fit._models) > 1 else str(name)
            label = f"Effect on {channel}" + ("" if family.gaussian else f" ({family.link_name})")
            panels.append((title, rows, label))
    if not is_constant(fit.design, surface):
        maps = [EffectMap(*panel) for panel in panels]
        return plot_effect_maps(maps, (fit.design.data.time_name, surface.axis), level, ax, colors)
    estimates = []
    for title, rows, label in panels:
        rows = rows.assign(t=rows["across"])
        estimates.append(Estimate(title, rows, label, Findings(excluding_zero(rows))))
    return plot_estimates(estimates, surface.axis, level, ax, colors)


def fine_table(fit: Estimates, term: str | None, level: float = 0.95) -> pd.DataFrame:
    """`surface` for the eye, always with a `channel`, and with its lag or else `s` as `across`."""
    surface = surfaces_of(fit.design, term)[0]
    grid = None if is_constant(fit.design, surface) else evenly_chosen(fit.grid, _TIMES)
    table = fit.surface(term, grid, np.linspace(*surface.domain, _ACROSS), level)
    across = table["lag" if surface.kind == "lag" else "s"]
    return table.assign(across=across, channel=table.get("channel", fit._response))


def surface_drawings(fit: Estimates) -> list[Drawing]:
    drawings, channels = [], list(fit._models)[:MOST_CHANNEL_PANELS]
    for term in surface_terms(fit.design):
        surface = surfaces_of(fit.design, term)[0]
        caption = f"{term}: {_meaning(surface)}. " + (
            "Bars mark where the simultaneous 95% band excludes zero."
            if is_constant(fit.design, surface)
            else "Lines enclose where the 95% band, simultaneous over the surface, excludes zero."
        )
        draw = partial(surface_figure, fit, term, 0.95, channels, None, None)
        drawings.append(Drawing(f"surface {term}", ANSWER, caption, draw))
    return drawings


def _meaning(surface: Surface) -> str:
    if surface.kind == "s":
        return f"the effect of each value of {surface.variable}, against the average curve"
    when = "time" if surface.kind == "ff" else "lag"
    return f"the weight that {surface.variable} at each {when} has in the integral"


def surface_sections(fit: Estimates) -> list[Section]:
    """Each surface's range and flexibility."""
    rows, notes = [], {}
    for channel, model in fit._models.items():
        for surface in (design := model.problem.design).surfaces:
            count, (low, high) = len(surface.columns), surface.domain
            rows.append(
                fit._labels(surface.name, channel)
                | {"over": f"{surface.axis} from {low:.4g} to {high:.4g}", "functions": count}
                | {"edf": model.fit.edf[surface.columns].sum().round(1)}
            )
            if is_coarse(design, surface):
                times = len(integral_of(design._coding, surface).nodes)
                notes[surface.term] = COARSE.format(surface.variable, times, surface.term)
            elif count < surface.size:
                notes[surface.term] = (
                    f"The curves of {surface.variable} identify {count} of the {surface.size} "
                    f"functions of {surface.term}, and the surface is the part along those."
                )
    return [Section("Surfaces", table=pd.DataFrame(rows), notes=[*notes.values()])] * bool(rows)


def surface_sentences(model: RegressionModel) -> list[str]:
    """For the methods paragraph."""
    sentences = {}
    for surface in model.problem.design.surfaces:
        count, (low, high) = len(surface.columns), surface.domain
        if surface.kind == "s":
            what = f"a smooth function of {surface.variable}, in {count} centred natural splines"
        else:
            over = "all its times" if surface.kind == "ff" else f"lags of {low:g} to {high:g}"
            what = (
                f"an integral of {surface.variable} over {over}, weighted by the {count} of "
                f"{surface.size} spline combinations that its curves identify (Scheipl and Greven "
                "2016)"
            )
        sentences[surface.term] = f"The term {surface.term} was {what}."
    for integral in model.problem.design._coding.integrals.values():
        name = integral.variable
        if integral.predicted:
            sentences[f"gaps in {name}"] = FILLED.format(name)
        if integral.lag and integral.zero_outside:
            sentences[f"outside {name}"] = f"Outside its record, {name} was taken to be zero."
    smoothed = (
        "Surfaces had a second-derivative penalty in each direction, weighted by design effects "
        "and chosen by the Fellner-Schall update (Wood and Fasiolo 2017)."
    )
    return [*sentences.values(), *[smoothed] * (model.surface_smoothing is not None)]
