"""Let a fit's errors carry that of the covariance which filled its predictors' gaps.

It is a two-step estimator, so each curve's score gains its influence through the first step (Newey
and McFadden 1994). See "Gaps" in docs/surfaces.md.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from curvemix.inference.infer import Sample
from curvemix.linalg.mode_blocks import multiply
from curvemix.linalg.penalised_reml import fit_lightly, fit_penalised
from curvemix.regression.influence import fill_scores, sum_by_unit
from curvemix.regression.model import RegressionModel
from curvemix.regression.surface_smoothing import least_squares_of


def allow_for_filling(model: RegressionModel) -> RegressionModel:
    """The same estimate, with the first step's influence on the light fit of least squares."""
    problem, fit, units = model.problem, model.fit, model.problem.units
    if not problem.design.filled:
        return model
    equations, smoothing = least_squares_of(model)
    light = fit_lightly(equations, fit_penalised(equations, smoothing), problem.detail)
    if model.mixed is not None:
        problem = replace(problem, weights=problem.design.weights)
    scores = fill_scores(problem, fit.coefficients, problem.spectrum.modes)
    added = multiply(light.inverse, sum_by_unit(units.codes, scores))

    def widened(sample: Sample) -> Sample:
        if not sample.sandwich:
            return replace(sample, influence=np.concatenate([sample.influence, added]))
        # Of crossed factors, one must count it.
        own = sample.factor in (None, units.name)
        return replace(sample, influence=sample.influence + added) if own else sample

    sampling = replace(fit.sampling, samples=tuple(map(widened, fit.sampling.samples)))
    first = model.first_stage and widened(model.first_stage)
    return replace(model, fit=replace(fit, sampling=sampling), first_stage=first)
