"""The likelihood's components beside R's, which Newton's method and lme4 find from our optimum."""

from __future__ import annotations

from typing import Any

import numpy as np

from curvemix.bridge.call import call_r
from curvemix.bridge.pairs import Answer, Pair
from curvemix.bridge.patience import check_wait
from curvemix.components.in_r.quantities import Account, curves_for_r, panels, printed_pairs
from curvemix.components.likelihood import LikelihoodFit
from curvemix.components.model import ComponentModel
from curvemix.components.scores import Components

_CRITERION = 1e-4, "both searches stop when they gain far less; a wrong model differs by 1 or more."


def ask_r(model: ComponentModel) -> Answer:
    """R's maximum, and all that follows from it."""
    fit = _details(model)
    _check_size(model)
    result = call_r(
        "components_likelihood",
        "components_likelihood",
        curves=curves_for_r(model),
        roughness=fit.roughness,
        mean_roughness=fit.mean_roughness,
        mean_smoothing=fit.mean_smoothing,
        levels=[
            {"functions": level.functions, "sds": level.sds, "smoothing": float(level.smoothing)}
            for level in fit.levels[-model.inputs.n_levels :]
        ],
        least_noise=fit.least_noise * fit.scale**2,
        noise_known=model.inputs.noise_variance is not None,
        process=_process(model),
        precision=fit.precision,
        reported=Components(model).ranks,
    )
    return {**result.value, "fit_seconds": result.seconds}


def pairs(model: ComponentModel, answer: Answer) -> dict[str, list[Pair]]:
    """The judged quantities, by the R function that computed them."""
    fit = _details(model)
    criterion = fit.criterion + 2 * model.inputs.design.counts.sum() * np.log(fit.scale)
    judged = printed_pairs(Components(model), answer)
    return {
        "lme4::mkLmerDevfun": [
            *judged,
            Pair("criterion", criterion, answer["criterion"], 1, *_CRITERION),
        ]
    }


def account(model: ComponentModel, answer: Answer, seconds: float) -> Account:
    """What R was given."""
    notes = [
        "R is given the basis, ranks and smoothing. It starts from Python's loadings and takes "
        "Newton's steps, which would leave a wrong optimum but do not look for a distant one."
    ]
    unjudged = ["the choice of the basis, the smoothing and the number of components"]
    if _details(model).process is not None:
        notes.append("R builds the process from Python's parameters.")
        unjudged.append("the parameters of the process, and any prior that it gives the components")
    return Account(notes, unjudged, [], panels(Components(model), answer))


def _details(model: ComponentModel) -> LikelihoodFit:
    assert isinstance(model.details, LikelihoodFit)
    return model.details


def _process(model: ComponentModel) -> dict[str, Any] | None:
    """The parameters in the user's time, relative to the noise."""
    if (process := _details(model).process) is None:
        return None
    level, walk, variance, reach = np.exp(process.parameters[:4])
    nodes, span = process.times, np.ptp(process.times)
    return {
        "level": level,
        "walk": walk / span,
        "variance": variance,
        "range": reach * span,
        "power": process.parameters[4],
        "throughout": process.throughout,
        "spread": process.spread,
        "nodes": nodes,
        "basis": model.basis.evaluate(nodes),
        "reach": nodes[process.nearest[[0, -1]]],
    }


def _check_size(model: ComponentModel) -> None:
    """Refuse, or warn of, a search that will take long."""
    (n, p), size = model.inputs.design.x.shape, model.basis.size
    rank = 2 + sum(level.rank for level in _details(model).levels)
    # A gradient for each coordinate, and another for each of the mean's.
    seconds = (2 * p + rank) * size * n * (1e-8 * rank**3 + 5e-8 * size * (rank + p))
    remedy = "Fewer curves, or a smaller basis=, compare faster."
    check_wait(seconds, f"{n:,} curves and {(p + rank - 2) * size} coefficients", remedy)
