"""The methods sentences and tidy tables of principal components."""

from __future__ import annotations

import numpy as np
import pandas as pd

from curvemix.components.results.reported import Reported
from curvemix.output.labels import long_scores
from curvemix.output.methods import NO_SEED

_COMPONENT_METHODS = {
    "likelihood": "a penalised reduced-rank Gaussian likelihood (James et al. 2000), with each "
    "curve at its own times",
    "face": "sandwich smoothing of the sample covariance (Xiao et al. 2016)",
    "moments": "smoothing the products of residuals (Di et al. 2014), and projecting to "
    "a valid covariance",
}


def describe(result: Reported) -> list[str]:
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
    group = ", ".join(getattr(result, "group", ()))
    what = (
        f"Covariances between and within participants ({group}) were"
        if len(levels) > 1
        else "The covariance was"
    )
    basis = result.model.facts.get("Basis")
    kind = "multilevel " * (len(levels) > 1) + "functional principal components"
    source = "Di et al. 2009" if len(levels) > 1 else "Ramsay and Silverman 2005"
    return [
        f"The curves were decomposed into {kind} ({source}).",
        f"{what} estimated by {_COMPONENT_METHODS[result.method]}; the smoothing was {smoothing}, "
        f"and the noise variance was {noise}.",
        *([f"The basis was {basis}."] if basis else []),
        *(["Participants had equal weight."] if inputs.weights == "participant" else []),
        f"We report {counts} principal components, {rule}, each with unit L2 norm.",
        "Scores are best linear predictions from the full fitted covariance (Yao et al. 2005), and "
        "their standard errors are conditional on the fit.",
        NO_SEED,
    ]


def tables(result: Reported) -> dict[str, pd.DataFrame]:
    t, functions, scores, reach = result.grid, [], {}, result.model.inputs.reach
    for name, level in result.levels.items():
        columns = {
            "level": name,
            "component": np.repeat(level.scores.columns, len(t)),
            "t": np.tile(t, level.n_components),
            "value": level.eigenfunctions.ravel(),
        }
        functions.append(pd.DataFrame(columns))
        stem = "scores" if len(result.levels) == 1 else f"scores_{name}"
        scores[stem] = long_scores(level.scores, level.score_se)
    return {
        "coefficients": result.coef(),
        "mean": reach.marked(pd.DataFrame({"t": t, "mean": result.mean})),
        "eigenvalues": result.variance_explained(),
        "eigenfunctions": reach.marked(pd.concat(functions, ignore_index=True)),
        **scores,
    }
