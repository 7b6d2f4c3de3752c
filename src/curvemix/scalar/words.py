"""A scalar-on-function regression in words: its summary, answer and methods."""

from __future__ import annotations

from curvemix.output.sections import Section
from curvemix.output.words import listed, rounded, sample_in_words
from curvemix.regression.results.curve_test import stretches_in_words
from curvemix.scalar.accuracy import FOLDS
from curvemix.scalar.model import SEPARATED, ScalarModel
from curvemix.scalar.reported import Reported
from curvemix.terms.integrals import FEW_DIRECTIONS, FILLED, Integral

_TITLES = {"gaussian": "Gaussian", "binomial": "binomial", "poisson": "Poisson"}


def _outcome(model: ScalarModel) -> str:
    name, labels = model.given.outcome, model.outcome.labels
    return f"{name} ({labels[1]} rather than {labels[0]})" if labels else name


def _directions(own: Integral) -> str:
    return f"{own.functions.size} direction" + "s" * (own.functions.size > 1)


def _cautions(model: ScalarModel) -> list[str]:
    little = [
        f"The curves of {name} identify little of its coefficient: only {own.functions.size} of "
        "its directions. Trust the test and the predictions, and not the shape."
        for name, own in model.given.integrals.items()
        if own.functions.size < FEW_DIRECTIONS
    ]
    several = len(model.given.integrals) > 1
    little += [
        f"{name} is known only through its predictions, so other curves that resemble it can take "
        "part of its effect."
        for name, own in model.given.integrals.items()
        if several and own.predicted and not (own.gaps and own.gaps.companions)
    ]
    return little + [SEPARATED.format(model.given.outcome)] * model.fit.separated


def _folds(model: ScalarModel) -> str:
    units = model.units
    whole = "" if units.count == len(units.codes) else f" of whole levels of {units.name}"
    return f"{min(FOLDS, units.count)} folds{whole}"


def sections(result: Reported) -> list[Section]:
    """The model, its tests, its scalar coefficients and its accuracy."""
    model, family, units = result.model, result.model.outcome.family, result.model.units
    facts = {"Outcome": f"{_outcome(model)}; {family.name}, {family.link_name} link"}
    for name, own in model.given.integrals.items():
        how = "; best linear predictions fill its gaps" * own.predicted
        facts[f"Predictor {name}"] = f"identifies {_directions(own)} of {own.functions}{how}"
    edf = ", ".join(f"{name} {value:.1f}" for name, value in result.edf.items())
    if edf:
        facts["Smoothing"] = f"by REML; effective degrees of freedom: {edf}"
    facts["Errors"] = f"by deleting each {units.name} ({units.count:,} independent units)"
    if units.found:
        facts["Units"] = f"taken from the column {units.name!r}; cluster= names others"
    claims = ["A stretch has an effect at every time, or else somewhere in it."]
    if any(":" in term for term in result.design.terms):
        claims.append("A main effect is averaged over the terms that it interacts with.")
    if any(test.p_value < 1e-3 for test in result._term_tests(0.05)):
        claims.append("The least p-value that the 2,048 draws can give is 0.0005.")
    if any(test.rotated for test in result._term_tests(0.05)):
        claims.append("With so few units, the tests assume that their scores are Gaussian.")
    scalars = result.scalar_coef()[["term", "estimate", "se", "lower", "upper"]]
    accuracy = {name: f"{value:.3g}" for name, value in result.accuracy().items()}
    return [
        Section("Model", facts, notes=_cautions(model)),
        Section("Tests of no effect", table=result.tests(), notes=claims),
        Section("Scalar coefficients, with 95% intervals", table=scalars),
        Section(f"Held-out accuracy, in {_folds(model)}", accuracy),
    ]


def answer(result: Reported) -> list[Section]:
    """What was found about each term, and how well the model predicts."""
    model, outcome = result.model, _outcome(result.model)
    notes = [f"The data are {sample_in_words(result.design, model.units)}."]
    tests, scalars = result._term_tests(0.05), result.scalar_coef().set_index("term")
    given = ", given the other terms" * (len(tests) > 1)
    curves = {own.term for own in result.design.surfaces if own.kind != "s"}
    additive, family = not any(":" in term for term in result.design.terms), model.outcome.family
    scale = "" if family.gaussian else f", on the {family.link_name} scale,"
    for test in tests:
        found = test.p_value <= test.alpha
        verdict = "is related to" if found else "shows no clear relation to"
        text = f"{test.term} {verdict} {outcome}{given} (p = {test.p_value:.2g})."
        columns = [result.design.columns[k] for k in result.design.terms[test.term]]
        if found and test.intervals:
            text += (
                " Its coefficient, as far as the curves identify it, differs from zero throughout "
                f"{stretches_in_words(test.intervals)}."
            )
        elif found and test.term in curves:
            text += " The data do not show which times carry the relation."
        elif additive and len(columns) == 1 and columns[0] in scalars.index[scalars["estimable"]]:
            value, low, high = map(rounded, scalars[["estimate", "lower", "upper"]].T[columns[0]])
            text += (
                f" The coefficient of {columns[0]}{scale} is {value} (95% interval {low} to "
                f"{high})."
            )
        notes.append(text)
    accuracy = listed([f"{name} is {rounded(value)}" for name, value in result.accuracy().items()])
    notes.append(f"For units that the fit has not seen, the {accuracy}.")
    return [Section("", notes=notes + _cautions(model))]


def method_sentences(model: ScalarModel) -> list[str]:
    """For the methods paragraph."""
    family, units = model.outcome.family, model.units
    kind = "scalar-on-function " * bool(model.given.integrals)
    sentences = [
        f"We fitted a {kind}regression of {_outcome(model)}, with the "
        f"{_TITLES[family.name]} family and the {family.link_name} link."
    ]
    for name, own in model.given.integrals.items():
        if own.predicted:
            sentences.append(FILLED.format(name))
        sentences.append(
            f"The coefficient of {name} was expanded in {own.functions}, and restricted to the "
            f"{_directions(own)} that the curves identify (Reiss and Ogden 2007)."
        )
    widened = ", at the dispersion that the units showed" * (model.fit.scale not in (None, 1.0))
    if model.design.surfaces:
        sentences += [
            f"Smoothing was chosen by REML (Wood 2011){widened}.",
            "Intervals and simultaneous bands (Liebl and Reimherr 2023) came from an unpenalised "
            "fit of the smoothest modes, and of any narrow peaks that the data suggested. Bands "
            "also hold every fit with one narrow peak that a likelihood-ratio test did not reject.",
        ]
    return [
        *sentences,
        f"Errors came from the jackknife over the {units.count:,} independent units, with "
        "Satterthwaite's degrees of freedom (Bell and McCaffrey 2002).",
        "Terms had score tests, with p-values from a wild bootstrap of the units' jackknife "
        "residuals (MacKinnon et al. 2023).",
        f"Accuracy was measured by cross-validation, in {_folds(model)}.",
        "Every random draw had a fixed seed.",
    ]
