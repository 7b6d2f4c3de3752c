"""A methods paragraph that is true to the options of a fit."""

from __future__ import annotations

import platform
from collections.abc import Sequence
from functools import singledispatch
from importlib.metadata import version

import numpy as np

from curvemix.models.regression import RegressionModel
from curvemix.models.regression.laplace import QUASI_LIKELIHOOD
from curvemix.results.base import Result
from curvemix.results.bootstrap import BootstrapResult
from curvemix.results.components import MFPCAResult
from curvemix.results.components_base import ComponentResult
from curvemix.results.factor import FactorResult
from curvemix.results.regression import RegressionResult

_NO_SEED = "The computation is deterministic, and needs no seed."
_COMPONENT_METHODS = {
    "likelihood": "a penalised reduced-rank Gaussian likelihood, with each curve at its own times",
    "face": "sandwich smoothing of the sample covariance",
    "moments": "smoothing the products of residuals, and projecting to a valid covariance",
}


def methods_paragraph(result: Result, preparation: Sequence[str] = ()) -> str:
    """The data used, the model, the inference, any check against R, and the software."""
    design = result.design
    sentences = [
        *preparation,
        f"We fitted the formula '{design.formula}' to {len(design.rows):,} curves with "
        f"{design.counts.sum():,} observed points; nothing was interpolated.",
    ]
    lost = [f"{len(rows):,} with {reason}" for reason, rows in design.left_out.items()]
    if lost:
        sentences.append(f"Curves left out: {'; '.join(lost)}.")
    if design.n_unpredictable:
        sentences.append(
            f"{design.n_unpredictable:,} points that lacked a predictor were left out."
        )
    sentences += _describe(result)
    if (comparison := result.comparison) is not None:
        tools = ", ".join(f"{name} {number}" for name, number in comparison.versions.items())
        differs = any(row.verdict == "differs" for row in comparison.rows)
        outcome = "did not agree" if differs else "was of another model, and gave no verdict"
        if comparison.ok:
            judged = dict.fromkeys(r.quantity for r in comparison.rows if r.verdict == "agrees")
            outcome = f"agreed, within the stated tolerances, on: {'; '.join(judged)}"
        outcome = outcome if comparison.failure is None else "could not be completed"
        sentences.append(f"A refit in R{f' ({tools})' if tools else ''} {outcome}.")
    packages = ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "pandas"))
    software = f"curvemix {version('curvemix')} (Python {platform.python_version()}, {packages})"
    return " ".join([*sentences, f"The analysis used {software}."])


@singledispatch
def _describe(result: Result) -> list[str]:
    raise NotImplementedError(type(result).__name__)


@_describe.register
def _regression(result: RegressionResult) -> list[str]:
    model = result.model
    family, design = model.problem.family, result.design
    kind = "functional mixed model" if design.random else "function-on-scalar regression"
    kind = "concurrent regression" if design.channels and not design.random else kind
    sentences = [f"The model is a {kind}."]
    if not family.gaussian:
        effects = "participant-specific" if design.random else "population-averaged"
        sentences.append(
            f"The response is {family.name.replace('poisson', 'Poisson')}"
            f"{' with an offset' if 'offset' in design.extras else ''}, and coefficients are "
            f"{effects} effects on the {family.link_name} scale."
        )
        if model.problem.separated:
            sentences.append("Where the response was separated, estimates were held finite.")
    elif "offset" in design.extras:
        sentences.append("An offset was subtracted from the response.")
    sentences += [*_random_part(model), _coefficients(model), *_inference(model)]
    if isinstance(result, BootstrapResult):
        draws = f"{result.n_draws:,} draws ({result.method}; {result.n_failed} failed)"
        return [*sentences, f"The bootstrap had {draws}, with seed {result.seed}."]
    return [*sentences, _NO_SEED]


def _coefficients(model: RegressionModel) -> str:
    if (kernel := model.kernel) is not None:
        how = f"local {('constant', 'linear')[kernel.degree]}"
        if kernel.method == "kernel":
            how = f"{how} least squares, pooled over nearby times,"
        else:
            how = f"least squares at each time and then a {how} smooth,"
        source = (
            "" if kernel.validation is None else f", chosen by leaving out each {model.units.name}"
        )
        return (
            f"Coefficient curves were estimated by {how} with a {kernel.kernel} kernel of "
            f"bandwidth {kernel.bandwidth:.4g}{source}."
        )
    chosen = np.isnan(model.problem.smoothing)
    smoothing = "smoothing parameters that were " + ("partly fixed" if chosen.any() else "fixed")
    if chosen.all():
        smoothing = "a smoothing parameter for each chosen by REML"
    elif not model.smoothing.any():
        smoothing = "no smoothing penalty"
    design = model.problem.design
    constant = ", ".join(np.array(design.columns)[design.constant])
    held = f" These were held constant over time: {constant}." if constant else ""
    basis = model.problem.spectrum.modes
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
    first = "generalised least squares" if gaussian else "that likelihood"
    if model.mixed.optimiser.method == QUASI_LIKELIHOOD:
        how = "quasi-likelihood, with curves' own deviations as a working correlation only"
        first = "the same method, which averages over those deviations"
    elif not gaussian:
        how = "the Laplace approximation to the likelihood"
    return [
        f"There were random curves for {' and for '.join(sources)}, in {structure.modes.size} "
        f"basis functions with {covariance} covariance{noise}.",
        f"The covariance was estimated by {how}, and the coefficients by {first}"
        f"{', followed by smoothing' if model.smoothing.any() else ''}.",
    ]


def _inference(model: RegressionModel) -> list[str]:
    units = model.units
    errors = f"a leverage-corrected sandwich over {units.count:,} independent units ({units.name})"
    if model.errors == "independent":
        errors = "the assumption that all points are independent"
    elif model.errors == "model":
        errors = "the fitted covariance model"
    elif model.errors == "bootstrap":
        errors = f"resampling the {units.count:,} levels of {units.name}"
    elif model.mixed is not None and model.mixed.structure.crossed:
        errors = f"a sandwich that treats the levels of {units.name} each as a sample"
    light = len(model.smoothers) > 1 and (model.kernel is not None or model.smoothing.any())
    return [
        f"Standard errors come from {errors}.",
        "Simultaneous 95% bands and tests use the largest t statistic over time"
        f"{' of a lightly smoothed fit' if light else ''}, and control the family-wise error "
        "rate within each term, not across terms.",
    ]


@_describe.register
def _components(result: ComponentResult) -> list[str]:
    inputs, levels = result.model.inputs, result.levels
    counts = " and ".join(
        f"{level.n_components}{'' if len(levels) == 1 else f' {name}'}"
        for name, level in levels.items()
    )
    rule = "chosen from the data" if None in inputs.n_components else "as specified"
    if inputs.pve is not None:
        rule = f"enough for {100 * inputs.pve:g}% of the variance"
    noise = "estimated" if inputs.noise_variance is None else f"fixed at {inputs.noise_variance:g}"
    smoothing = (
        "chosen from the data" if inputs.smoothing is None else f"fixed at {inputs.smoothing:g}"
    )
    what = (
        f"Covariances between and within participants ({', '.join(result.group)}) were"
        if isinstance(result, MFPCAResult)
        else "The covariance was"
    )
    basis = result.model.facts.get("Basis")
    return [
        f"{what} estimated by {_COMPONENT_METHODS[result.method]}; the smoothing was {smoothing}, "
        f"and the noise variance was {noise}.",
        *([f"The basis was {basis}."] if basis else []),
        *(["Participants had equal weight."] if inputs.weights == "participant" else []),
        f"We report {counts} principal components, {rule}, each with unit L2 norm.",
        "Scores are best linear predictions from the full fitted covariance, and their standard "
        "errors are conditional on the fit.",
        _NO_SEED,
    ]


@_describe.register
def _factors(result: FactorResult) -> list[str]:
    model = result.model
    prior, schedule = model.problem.prior, model.schedule
    count = " participant-level and ".join(map(str, model.ranks))
    count += " curve-level" * (len(model.ranks) > 1)
    rule = "as specified" if model.selection is None else "chosen by held-out predictive density"
    priors = "fixed Gaussian priors" if prior.rates is None else "priors with learned smoothness"
    noise = "learned" if prior.noise_variance is None else "fixed"
    return [
        f"The model is a Bayesian factor model in {model.problem.basis}, with {count} factors "
        f"({rule}) shared by the channels, {priors}, and {noise} noise variances.",
        f"Participants were identified by {', '.join(result.group)}."
        if result.group
        else "Curves were taken as independent.",
        f"We ran {schedule.chains} Gibbs chains of {schedule.draws:,} draws after "
        f"{schedule.warmup:,} of warm-up, with seed {schedule.seed}.",
        "R-hat and effective sample sizes of the identified quantities "
        f"{'met' if result.converged else 'did not meet'} their thresholds.",
    ]
