"""What principal components found, and how far to trust them, in plain words."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from curvemix.components.results.level import component_names
from curvemix.components.results.reported import Reported
from curvemix.output.sections import Section
from curvemix.output.words import listed, sample_in_words

# More would not be read.
MOST_LISTED = 10
HOW, TRUST = "How do the curves vary?", "Can the fit be trusted?"
_SOURCES = {
    "curve": "smooth variation between curves",
    "between": "variation between participants",
    "within": "variation between a participant's own curves",
    "noise": "noise",
}


def answer(result: Reported) -> list[Section]:
    design, facts, table = result.design, result.model.facts, result.variance_by_level()
    parts = [f"{s:.1%} is {_SOURCES[k]}" for k, s in zip(table.level, table.share, strict=True)]
    found = [f"Of the variance about {about(design.columns)}, {listed(parts)}."]
    faults = [*result.warnings]
    faults += [f"{facts[key].capitalize()}." for key in ("Caution", "Boundary") if key in facts]
    curves, units = len(design.rows), int(result.model.inputs.units.max()) + 1
    doubts = [result.model.inputs.reach.caution(result.grid, design.data.time_name)]
    for (name, level), share in zip(result.levels.items(), table.share, strict=False):
        found.append(shares_in_words(level.pve, f"the {share:.1%} that is {_SOURCES[name]}"))
        df = curves - units if name == "within" else units - 1
        doubts.append(stability(level.eigenvalues, df, "" if name == "curve" else f"{name} "))
    verdict = f"Only with care. {' '.join(faults)}" if faults else "The fit met no problem."
    return [
        Section("", notes=[f"This analysis has {sample_in_words(design, result._units)}."]),
        Section(HOW, notes=found),
        Section(TRUST, notes=[verdict, *filter(None, doubts)]),
    ]


def about(columns: Sequence[str]) -> str:
    return "the mean curve" if len(columns) == 1 else "the means that the covariates predict"


def shares_in_words(shares: np.ndarray, whole: str) -> str:
    """Each component's share of the `whole`, and their total."""
    if not len(shares):
        return f"No component of {whole} stands above the noise."
    if len(shares) == 1:
        return f"One component describes {shares[0]:.1%} of {whole}."
    each = [f"PC{k + 1} {share:.1%}" for k, share in enumerate(shares[:MOST_LISTED])]
    each += [f"the others {shares[MOST_LISTED:].sum():.1%}"] * (len(shares) > MOST_LISTED)
    return f"{len(shares)} components describe {shares.sum():.1%} of {whole}: {listed(each)}."


def stability(eigenvalues: np.ndarray, df: int, level: str = "") -> str:
    """By North, Bell, Cahalan and Moeng (1982), neighbours within a standard error can mix."""
    if not len(eigenvalues):
        return ""
    error, names = np.sqrt(2 / max(df, 1)), component_names(len(eigenvalues))
    shown = eigenvalues[:MOST_LISTED]
    close = np.flatnonzero(-np.diff(shown) < error * shown[:-1])
    text = (
        f"At this sample size, each {level}component's variance has a standard error of about "
        f"{error:.1%} of itself, and more if curves are sparse or have outliers."
    )
    if not len(close):
        return text
    return (
        f"{text} Some neighbours are closer than that, so their shapes may swap or mix in another "
        f"sample: {listed([f'{names[k]} with {names[k + 1]}' for k in close])}."
    )
