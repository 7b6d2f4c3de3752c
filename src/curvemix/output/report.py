"""Choose and arrange what a result's report shows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from curvemix.data import Curves
from curvemix.errors import ModelError, OptionError
from curvemix.output.methods import methods_paragraph
from curvemix.output.page import Chapter, Picture, render_page
from curvemix.output.sections import Section
from curvemix.plotting.regression import plot_lines

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from curvemix.output.result import Result

_MOST_DATA_PLOTS = 4
_MOST_COLOURS = 8
_MOST_POINTS = 80_000
_TIME_BINS = 200
# Each kind of plot: its chapter, and its caption.
_PLOTS = {
    "coefficients": ("Results", "Coefficient curves, with pointwise and simultaneous 95% limits."),
    "response": ("Results", "The same, on the response's scale."),
    "components": ("Results", "The mean, plus and minus two SDs along each component."),
    "scree": ("Results", "Each component's share of the variance."),
    "scores": ("Results", "Scores on the first components."),
    "path": ("Results", "The mean path, with its uncertainty."),
    "mean": ("Results", "The mean of each channel."),
    "modes": ("Results", "The mean, plus and minus two SDs along each mode of variation."),
    "random_effects": ("Variation", "Predicted random curves, one for each level."),
    "variance": ("Variation", "Variance by source over time."),
    "covariance": ("Variation", "Covariance surfaces."),
    "fitted": ("Diagnostics", "Some curves, evenly spread through the data, with their fits."),
    "residual_covariance": ("Diagnostics", "Covariance of the residuals between times."),
    "r_squared": ("Diagnostics", "The share of the variance between curves that is explained."),
    "autocorrelation": ("Diagnostics", "Autocorrelation of what the random curves leave."),
    "cross_validation": ("Diagnostics", "The search for the bandwidth."),
    "traces": ("Diagnostics", "The chains of some identified quantities."),
}
_SECTIONS = {"Random curves": "Variation", "Sampling": "Diagnostics"}


def report_html(
    result: Result, warnings: Sequence[str] = (), preparation: Sequence[str] = ()
) -> str:
    """One self-contained page. The fit's `warnings` head it, and `preparation` opens Methods."""
    data_section, sections = result._data_section(), result._sections()
    chapters = {name: Chapter(name, []) for name in ("Results", "Variation", "Diagnostics", "Data")}
    pictures = [
        (_PLOTS[kind][0], _picture(draw, _PLOTS[kind][1]))
        for kind, draw in result._report_plots()
        if kind in _PLOTS
    ]
    leading = 1 + ("response" in dict(result._report_plots()))
    chapters["Results"].parts.extend(picture for _, picture in pictures[:leading])
    for section in sorted(sections, key=lambda section: section.title == "Model"):
        chapters[_SECTIONS.get(section.title, "Results")].parts.append(section)
    for chapter, picture in pictures[leading:]:
        chapters[chapter].parts.append(picture)
    data = chapters.pop("Data")
    data.parts.extend([Section("", data_section.facts), *_data_pictures(result)])
    methods = Chapter("Methods", [Section("", notes=[methods_paragraph(result, preparation)])])
    ordered = [data, *(each for each in chapters.values() if each.parts), _comparison(result)]
    if result.comparison is not None and not result.comparison.ok:
        warnings = [*warnings, str(result.comparison).splitlines()[0]]
    if warnings:
        ordered.insert(0, Chapter("Warnings", [Section("", notes=warnings)]))
    return render_page(result.title, result.formula, [*ordered, methods])


def _picture(draw: Callable[[], Figure], caption: str) -> Picture | Section:
    try:
        return Picture.of(draw, caption)
    except (ModelError, OptionError) as error:
        return Section("", notes=[f"Not drawn: {caption} {error}"])


def _data_pictures(result: Result) -> list[Picture | Section]:
    design = result.design
    covariates = design.data.covariates
    named = [name for name in design.terms if name in covariates.columns]
    by = next((name for name in named if covariates[name].nunique() <= _MOST_COLOURS), None)
    most = int(min(max(_MOST_POINTS // design.counts.mean(), 20), 500))
    variables = [
        name for name in (*design.responses, *design.channels) if name in design.data.variables
    ]
    return [
        _picture(partial(_plot_shares, design.data, name), f"The share of {name} that is 1.")
        if result._binary_response and name in design.responses
        else _picture(
            partial(design.data.plot, name, by, max_curves=most), f"Observed curves of {name}."
        )
        for name in variables[:_MOST_DATA_PLOTS]
    ]


def _plot_shares(data: Curves, name: str) -> Figure:
    """Curves of zeros and ones hide each other, so draw their mean in bins of time."""
    points = pd.DataFrame({"t": data.points()[1], "y": data.flat(name)})
    means = points.groupby(pd.cut(points["t"], _TIME_BINS), observed=True).mean()
    lines = {f"{name}, averaged over curves": {"": means["y"].to_numpy()}}
    return plot_lines(means["t"].to_numpy(), lines, data.time_name)


def _comparison(result: Result) -> Chapter:
    comparison = result.comparison
    if comparison is None:
        note = "Not run. Ask for it with compare_r=True, or --compare-r on the command line."
        return Chapter("Comparison with R", [Section("", notes=[note])])
    parts: list[Picture | Section] = [
        Section("", notes=[str(comparison).splitlines()[0]]),
        Section("", table=comparison.table.drop(columns="reason"), notes=comparison._footnotes()),
    ]
    if comparison.panels:
        parts.append(_picture(comparison.plot, "Both fits, with their difference beneath."))
    return Chapter("Comparison with R", parts)
