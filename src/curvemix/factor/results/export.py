"""The methods sentences and tidy tables of a factor model."""

from __future__ import annotations

import numpy as np
import pandas as pd

from curvemix.components.results.answer import HOW, TRUST, about, shares_in_words, stability
from curvemix.factor.results.diagnostics import complaint
from curvemix.factor.results.reported import Reported
from curvemix.output.labels import long_scores
from curvemix.output.sections import Section
from curvemix.output.words import sample_in_words


def answer(result: Reported) -> list[Section]:
    shares, design = result._shares, result.design
    smooth = result._eigen[2] / np.ptp(result.grid)
    noise = float((result.noise_sd_draws**2).mean(axis=(0, 1)).sum())
    share = smooth / (smooth + noise)
    summed = ", summed over the channels" * (len(result.channels) > 1)
    found = [
        f"Of the variance about {about(design.columns)}{summed}, {share:.1%} is smooth variation "
        f"between curves and {1 - share:.1%} is noise.",
        shares_in_words(shares, f"that smooth {share:.1%}"),
    ]
    faults = dict.fromkeys(filter(None, [complaint(result.diagnostics), *result.warnings]))
    verdict = "The chains agree, and the fit met no problem."
    if faults:
        verdict = f"{'Only with care' if result.converged else 'Not yet'}. {' '.join(faults)}"
    doubt = stability(result.eigenvalues, result._units.count - 1)
    return [
        Section("", notes=[f"This analysis has {sample_in_words(design, result._units)}."]),
        Section(HOW, notes=found),
        Section(TRUST, notes=list(filter(None, [verdict, caution(result), doubt]))),
    ]


def caution(result: Reported) -> str:
    reach = result.model.problem.reach(result.channels)
    where = " in some channel" * (len(result.channels) > 1)
    return reach.caution(result.grid, result.design.data.time_name, where)


def describe(result: Reported) -> list[str]:
    model = result.model
    prior, schedule = model.problem.prior, model.schedule
    count = " participant-level and ".join(map(str, model.ranks))
    count += " curve-level" * (len(model.ranks) > 1)
    rule = "as specified" if model.selection is None else "chosen by held-out predictive density"
    priors = "fixed Gaussian priors" if prior.rates is None else "priors with learned smoothness"
    noise = "learned" if prior.noise_variance is None else "fixed"
    form = "covariance"
    if model.problem.thins_out:
        form += ", that of a level, a random walk and a stationary process,"
    return [
        f"The model was a Bayesian factor model in {model.problem.basis}, with {count} factors "
        f"({rule}) shared by the channels, {priors}, and {noise} noise variances.",
        *(
            f"Channel {result.channels[d]} has a further smooth random curve, whose {form} "
            "was estimated by maximum likelihood from the residuals of a pilot run."
            for d in model.remainders
        ),
        f"Participants were identified by {', '.join(result.group)}."
        if result.group
        else "Curves were taken as independent.",
        "Coefficient curves were estimated by penalised least squares weighted by the fitted "
        "covariance, with delete-one-unit jackknife errors (CR3) and Satterthwaite degrees of "
        "freedom (Bell and McCaffrey 2002).",
        *["Limits of the covariance between participants were generalised confidence limits."]
        * (len(model.ranks) > 1 and model.cautious and prior.rates is not None),
        *["Limits of variances were widened by a delete-one-unit jackknife."]
        * (model.sampled is not None),
        *["Covariances were estimated by an analysis of variance of the posterior's curves."]
        * (model.sampled is not None and len(model.ranks) > 1),
        f"We ran {schedule.chains} Gibbs chains of {schedule.draws:,} draws after "
        f"{schedule.warmup:,} of warm-up, with seed {schedule.seed}.",
        "R-hat and effective sample sizes (Vehtari et al. 2021) of the identified quantities "
        f"{'met' if result.converged else 'did not meet'} their thresholds.",
    ]


def tables(result: Reported) -> dict[str, pd.DataFrame]:
    functions = result.eigenfunctions
    index = pd.MultiIndex.from_product(
        [result.scores.columns, result.channels, result.grid], names=["component", "channel", "t"]
    )
    table = pd.DataFrame({"value": functions.ravel()}, index).reset_index()
    return {
        "coefficients": result.coef(),
        "moments": result.table(),
        "eigenvalues": pd.DataFrame(
            {"component": result.scores.columns, "eigenvalue": result.eigenvalues}
        ),
        "eigenfunctions": result.model.problem.reach(result.channels).marked(table),
        "scores": long_scores(result.scores),
        "diagnostics": result.diagnostics,
    }
