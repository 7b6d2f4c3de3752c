"""Regression under an estimated covariance, in two stages.

The first is unpenalised generalised least squares, with the covariance found by REML. The second
smooths those curves. A penalty in the GLS metric would shrink the low frequencies, where correlated
errors are largest and the signal lives; one in the plain L2 metric flattens detail that is in fact
measured precisely. The mean of the two metrics does neither.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from curvemix.errors import ModelError, OptionError
from curvemix.linalg.batched import matrix_roots
from curvemix.linalg.mode_blocks import multiply
from curvemix.linalg.penalised_reml import NormalEquations, Smooth, fit_lightly, fit_penalised
from curvemix.progress import Progress
from curvemix.regression.generalised import fit_generalised
from curvemix.regression.mixed.coarsening import coarse_likelihood
from curvemix.regression.mixed.completion import fit_completed
from curvemix.regression.mixed.curve_products import check_size, gaussian_likelihood
from curvemix.regression.mixed.first_stage import MixedFit
from curvemix.regression.mixed.gaps import Gaps
from curvemix.regression.mixed.influence import average_covariances, first_stage_samples
from curvemix.regression.mixed.laplace import fit_laplace
from curvemix.regression.mixed.optimise import minimise
from curvemix.regression.mixed.reml import Evaluation
from curvemix.regression.mixed.same_time_family import at_same_time
from curvemix.regression.mixed.structure import RandomOptions, Structure, build_structure
from curvemix.regression.mixed.working import WorkingPart
from curvemix.regression.model import Fit, RegressionModel
from curvemix.regression.problem import Problem
from curvemix.regression.set_up import unweighted


def fit_first_stage(
    problem: Problem, options: RandomOptions, may_fill: bool = False
) -> tuple[Problem, MixedFit, Gaps | None]:
    """Estimate the covariance. A family's problem comes back linearised at the fit."""
    if problem.design.channels and not problem.family.gaussian:
        # Weighting across times would estimate the coupling of the fast parts alone.
        options = replace(options, residual="white")
    if problem.design.channels and options.residual != "white":
        raise OptionError(
            f"With covariance='unstructured', residual={options.residual!r} would estimate only "
            "how the fast parts of the response and a curve predictor are coupled. For the effect "
            "at the same time, leave out both options. For lmer's model, give residual='white'."
        )
    structure = build_structure(problem, options, may_fill)
    gaps = Gaps.of(problem) if structure.filled else None
    check_size(problem, structure)
    with Progress("Estimating the covariance") as tick:
        if problem.family.gaussian:
            plain = fit_penalised(problem.equations, problem.smoothing)
            pilot = plain.coefficients
            if gaps is None:
                likelihood = gaussian_likelihood(problem, structure, pilot)
                coarse = coarse_likelihood(problem, structure, likelihood)
                likelihood = likelihood.in_pieces()
                point, record = minimise(likelihood, structure.templates, tick=tick, coarse=coarse)
            else:
                point, record = fit_completed(problem, structure, pilot, gaps, tick)
        else:
            problem, plain = fit_generalised(problem)
            pilot = np.zeros(plain.coefficients.shape)
            problem, likelihood, point, record = fit_laplace(problem, structure, plain, tick)
    ceiling = plain.smoothing / problem.equations.information
    return (
        problem,
        MixedFit(structure, pilot, point.components, point.angle, point.fit, record, ceiling),
        gaps,
    )


def fit_mixed(problem: Problem, options: RandomOptions, errors: str) -> RegressionModel:
    """Fit both stages. `errors` is "model" for the model's own, and otherwise a sandwich."""
    # A family's likelihood takes the weights itself.
    given, weights = problem, problem.weights if problem.family.gaussian else None
    may_fill = errors != "model" and weights is None
    problem, mixed, gaps = fit_first_stage(
        problem if weights is None else unweighted(problem), options, may_fill
    )
    structure, fit, pilot = mixed.structure, mixed.evaluation, mixed.pilot
    if weights is not None:
        structure, fit = _weighted(problem, mixed, weights)
    q, ceiling, base, influences = structure.modes.size, mixed.ceiling, pilot, None
    if structure.refitted:
        if errors == "model":
            raise OptionError(
                "errors='model' needs a likelihood across times, and a predictor that is a curve "
                "gets its coefficient from each time alone. Leave it out."
            )
        samples, overlap, enlarge = first_stage_samples(problem, structure, fit, errors, gaps)
        move, samples, overlap = at_same_time(problem, mixed, samples, overlap)
        base, influences = pilot + move, (samples, overlap, enlarge)
        mixed = replace(mixed, weighted=fit.coefficients + move)
    try:
        smooth, equations = smooth_stage(problem, fit, base, q, problem.smoothing, ceiling)
        light = fit_lightly(equations, smooth, problem.detail)
    except np.linalg.LinAlgError:
        # The information is a difference, which cancels when random curves dwarf the noise.
        raise ModelError(
            f"The random terms explain {problem.design.responses[0]!r} almost exactly, so "
            "rounding swamps what the curves say about the coefficients. Check that it varies "
            "within participants, or use fosr with cluster= and errors='robust'."
        ) from None
    influences = influences or first_stage_samples(problem, structure, fit, errors, gaps)
    samples, overlap, enlarge = influences
    gain = light.inverse @ equations.normal
    lighten = partial(multiply, gain)
    sampling = problem.sampling(
        smooth.coefficients,
        light.coefficients,
        [replace(each, influence=lighten(each.influence)) for each in samples],
        None if problem.family.gaussian else gain @ matrix_roots(fit.inverse).mT,
        None if overlap is None else lighten(overlap),
    )
    mixed = replace(mixed, smoothed=smooth.coefficients - pilot, problem=problem, enlarge=enlarge)
    fitted = Fit.of(problem, sampling, smooth.smoothing, smooth.edf, fit.scale, errors)
    if weights is not None:
        problem, mixed = given, replace(mixed, weighted=fit.coefficients)
    return RegressionModel(problem, fitted, mixed, first_stage=samples[0])


def _weighted(
    problem: Problem, mixed: MixedFit, weights: np.ndarray
) -> tuple[Structure, Evaluation]:
    """Weight each participant's estimating equations (Binder 1983), at the fitted covariance.

    Multiplying their fixed columns and responses by the weight's root does just that.
    """
    root, (*factors, fixed) = np.sqrt(weights), mixed.structure.tiers
    more = tuple((span, x * root[:, None]) for span, x in fixed.more)
    fixed = replace(fixed, weights=fixed.weights * root[:, None], more=more)
    structure, fit = replace(mixed.structure, tiers=[*factors, fixed]), mixed.evaluation
    likelihood = gaussian_likelihood(problem, structure, mixed.pilot, root).in_pieces()
    return structure, Evaluation(likelihood, fit.roots, fit.memory)


def smooth_stage(
    problem: Problem,
    fit: Evaluation,
    pilot: np.ndarray,
    q: int,
    smoothing: np.ndarray,
    ceiling: np.ndarray,
) -> tuple[Smooth, NormalEquations]:
    """Smooth the GLS curves, and also return the equations that were solved.

    Their metric is the mean of the GLS information and the information that there would be if
    every source kept its variance but lost its correlation over time, as `fosr` assumes. REML's
    smoothing is held to `ceiling` times each curve's information, which is what `fosr` would use.
    """
    likelihood = fit.likelihood
    averages = average_covariances(fit.roots, q)
    n_factors = len(likelihood.parts[0].tiers) - 1
    part, weight = likelihood.parts[0], 1.0
    if isinstance(part, WorkingPart):
        weight = part.total_weight / likelihood.n_points
    pointwise = 1 + weight * sum(float(average[0, 0]) for average in averages[n_factors:])
    n_points = max(problem.design.counts.mean(), q)
    roots = [
        np.repeat(matrix_roots(average / (pointwise * n_points)).T[None], q, axis=0)
        for average in averages[:n_factors]
    ]
    white = likelihood.normal_equations(likelihood.sweep(roots)[1])[0] / pointwise
    metric = (white + likelihood.normal_equations(fit.sweeps)[0]) / 2
    estimate = pilot + fit.coefficients

    def equations(normal: np.ndarray) -> NormalEquations:
        rhs = multiply(normal, estimate)
        total = float(np.vdot(estimate, rhs))
        return replace(problem.equations, gaps=None, normal=normal, rhs=rhs, total=total)

    mean = equations(metric)
    smooth = fit_penalised(mean, smoothing, fit.scale)
    if np.isnan(smoothing).any():
        # Filtered data have many precise, empty modes, which would vote for smoothing the rest.
        most = fit_penalised(equations(white), smoothing, fit.scale).smoothing
        most = np.where(np.isnan(smoothing), np.minimum(most, ceiling * mean.information), most)
        if (most < smooth.smoothing).any():
            smooth = fit_penalised(mean, np.minimum(most, smooth.smoothing), fit.scale)
    return smooth, mean
