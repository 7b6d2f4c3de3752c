"""The sentences of a methods paragraph that describe a regression."""

from __future__ import annotations

import numpy as np

from curvemix.inference.sign_flips import FEWEST_FLIPPED
from curvemix.regression.mixed.laplace import QUASI_LIKELIHOOD
from curvemix.regression.mixed.same_time_fit import SameTimeFit
from curvemix.regression.model import RegressionModel
from curvemix.regression.results.surface_report import surface_sentences
from curvemix.regression.results.usual_means import usual_means

_MEANS = (
    "Conditions' curves are estimated marginal means (Searle et al. 1980), and their differences "
    "were adjusted over times and pairs by the largest statistic (Westfall and Young 1993)."
)
_CONTINUED = (
    "To allow for gaps that depend on earlier values, the response and predictors in a gap were "
    "predicted by sequential regression (Paik 1997), whose estimation counts in the errors."
)
_SKEWNESS = "Any skewness of the units' curves lengthened a t statistic's tail (Johnson 1978)."


def describe(model: RegressionModel) -> list[str]:
    family, design = model.problem.family, model.problem.design
    kind = "functional mixed model" if design.random else "function-on-scalar regression"
    kind = "concurrent regression" if design.channels and not design.random else kind
    if any(own.kind != "s" for own in design.surfaces) and not design.random:
        kind = "function-on-function regression"
    source = "Guo 2002" if design.random else "Ramsay and Silverman 2005"
    sentences = [f"The model was a {kind} ({source}), in which each effect is a curve over time."]
    if not family.gaussian:
        effects = "participant-specific" if design.random else "population-averaged"
        sentences.append(
            f"The response was {family.title}"
            f"{' with an offset' if 'offset' in design.extras else ''}, and coefficients are "
            f"{effects} effects on the {family.link_name} scale."
        )
        if family.shape_name:
            sentences.append(
                f"One dispersion for all times was estimated ({family.shape_name} = "
                f"{family.shape:.4g})."
            )
        if model.problem.separated:
            sentences.append("Where the response was separated, estimates were held finite.")
    elif "offset" in design.extras:
        sentences.append("An offset was subtracted from the response.")
    sentences += [
        *_random_part(model),
        _coefficients(model),
        *surface_sentences(model),
        *_inference(model),
    ]
    return sentences


def _coefficients(model: RegressionModel) -> str:
    if (kernel := model.kernel) is not None:
        how = f"local {('constant', 'linear')[kernel.degree]}"
        if kernel.method == "kernel":
            how = f"{how} least squares, pooled over nearby times (Hoover et al. 1998),"
        else:
            how = f"least squares at each time and then a {how} smooth (Fan and Zhang 2000),"
        source = (
            ""
            if kernel.validation is None
            else f", chosen by leaving out each {model.problem.units.name}"
        )
        return (
            f"Coefficient curves were estimated by {how} with a {kernel.kernel} kernel of "
            f"bandwidth {kernel.bandwidth:.4g}{source}."
        )
    chosen = np.isnan(model.problem.smoothing)
    smoothing = "smoothing parameters that were " + ("partly fixed" if chosen.any() else "fixed")
    if chosen.all():
        smoothing = "a smoothing parameter for each chosen by REML (Wood 2011)"
    elif not model.fit.smoothing.any():
        smoothing = "no smoothing penalty"
    design = model.problem.design
    surfaces = [own.name for own in design.surfaces if design.constant[own.columns[0]]]
    constant = ", ".join([*np.array(design.columns)[design.constant & design.plain], *surfaces])
    held = f" These were held constant over time: {constant}." if constant else ""
    basis = str(model.problem.spectrum.modes)
    basis += " (Eilers and Marx 1996)" * ("P-splines" in basis)
    return f"Coefficient curves were expanded in {basis}, with {smoothing}.{held}"


def _random_part(model: RegressionModel) -> list[str]:
    if model.mixed is None:
        return []
    structure, gaussian = model.mixed.structure, model.problem.family.gaussian
    options = structure.options
    sources = [
        f"{factor.factor} ({len(factor.levels):,} levels; {', '.join(factor.columns)})"
        for factor in model.problem.design.random
    ]
    sources += ["each curve"] * (options.residual == "smooth")
    noise = ", and the noise was serially correlated" if options.residual == "ar1" else ""
    covariance = "an unstructured" if options.covariance == "unstructured" else "a smooth (Matern)"
    how = "REML" if options.reml else "maximum likelihood"
    if isinstance(model.mixed, SameTimeFit):
        return [
            f"There were random effects at each time for {' and for '.join(sources)}.",
            f"One covariance for all times was estimated by {how}, and the coefficients by "
            "generalised least squares within each time"
            f"{', followed by smoothing' if model.fit.smoothing.any() else ''}.",
            *[_CONTINUED] * bool(model.mixed.gaps[0]),
        ]
    first = "generalised least squares" if gaussian else "that likelihood"
    if model.mixed.optimiser.method == QUASI_LIKELIHOOD:
        how = "quasi-likelihood, with curves' own deviations as a working correlation only"
        first = "the same method, which averages over those deviations"
    elif not gaussian:
        how = "the Laplace approximation to the likelihood"
    if structure.refitted:
        first += " (those of curve predictors with separate random effects at each time)"
    filled = (
        "Gaps were treated as missing at random and replaced by their conditional expectations, "
        "and standard errors count only the evidence that was observed."
    )
    return [
        *[filled] * structure.filled,
        f"There were random curves for {' and for '.join(sources)}, in {structure.modes.size} "
        f"basis functions with {covariance} covariance{noise}.",
        f"The covariance was estimated by {how}, and the coefficients by {first}"
        f"{', followed by smoothing' if model.fit.smoothing.any() else ''}.",
    ]


def unit_names(model: RegressionModel) -> str:
    """What the independent units are: of crossed factors, each."""
    if model.mixed is None or not model.mixed.structure.crossed:
        return model.problem.units.name
    structure = model.mixed.structure
    return " and ".join(structure.factors[tier].factor for tier in structure.outermost)


def _weights(model: RegressionModel) -> list[str]:
    design = model.problem.design
    if design.weights is None:
        return []
    source = f"by {design.weight_name}" if design.weight_name else "as given"
    working = "" if model.mixed is None else ", in a pseudo-likelihood over participants"
    if model.mixed is not None and model.problem.family.gaussian:
        working = ", under a working covariance from the unweighted sample"
    return [
        f"The curves' estimating equations were weighted {source}{working}. Errors were "
        "design-based, with units drawn with replacement and the weights taken as known."
    ]


def _inference(model: RegressionModel) -> list[str]:
    fit, count, name = model.fit, model.problem.units.count, unit_names(model)
    errors = (
        f"a jackknife (CR3) over {count:,} independent units ({name}), with Satterthwaite "
        "degrees of freedom (Bell and McCaffrey 2002)"
    )
    if fit.errors == "independent":
        errors = "the assumption that all points are independent"
    elif fit.errors == "model":
        errors = "the fitted covariance model"
    elif fit.errors == "bootstrap":
        errors = f"resampling the {count:,} levels of {name}"
    elif len(fit.sampling.samples) > 1:
        errors = (
            f"a sandwich that treats the levels of {name} each as a sample (Cameron et al. 2011)"
        )
    light = fit.errors != "independent" and (model.kernel is not None or fit.smoothing.any())
    draws = "sign flips of the units' scores (Hemerik et al. 2020)"
    if not fit.flippable:
        draws = "Gaussian draws with the estimated covariance"
    elif count < FEWEST_FLIPPED:
        draws = "random rotations of the units' scores, which takes their curves as Gaussian"
    weighted = "Each curve's points were weighted by their spacing, as sampling rates differed."
    return [
        *[weighted] * model.problem.rates_differ,
        *_weights(model),
        f"Standard errors came from {errors}{', and included smoothing bias' * bool(light)}.",
        "Simultaneous 95% bands used the simulated distribution of the largest t statistic"
        f"{' of a lightly smoothed fit' if light else ''}, with the error rate spread over time "
        "(Liebl and Reimherr 2023).",
        "Tests of no effect at any time combined windows of time at every scale (Chan and Walther "
        f"2013), and were calibrated by {draws}.",
        "Both controlled the family-wise error rate at 5% within each term, not across terms.",
        *[_SKEWNESS] * (fit.flippable and fit.sampling.unity is not None),
        "Any interval for the time of a peak inverts a t test (Fieller 1954).",
        *[_MEANS] * bool(usual_means(model.problem.design)),
    ]
