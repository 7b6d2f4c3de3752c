"""Mixed models with a predictor that is a curve, which are weighted within each time only.

Weighting across times would compare the fast parts of the response and the predictor alone, and
their coupling is not the effect at the same time. So each time has its own mixed model. All share
one covariance relative to their residual variance, because weights from each time's own are too
noisy. The estimates are then smoothed, and errors come from the units' scores.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from curvemix.errors import ModelError, OptionError
from curvemix.inference.infer import Sample
from curvemix.inference.jackknife import Information
from curvemix.linalg.bases import Hats
from curvemix.linalg.batched import summing_matrix
from curvemix.linalg.mode_blocks import multiply
from curvemix.linalg.penalised_reml import NormalEquations, Smooth, fit_lightly, fit_penalised
from curvemix.progress import Progress
from curvemix.regression.influence import check_units, sum_by_unit
from curvemix.regression.mixed.cells import cell_likelihood, in_modes, read_cells, time_cells
from curvemix.regression.mixed.dropout import Completion
from curvemix.regression.mixed.optimise import minimise
from curvemix.regression.mixed.same_time_fit import SameTimeFit
from curvemix.regression.mixed.structure import RandomOptions, build_structure
from curvemix.regression.model import Fit, RegressionModel
from curvemix.regression.problem import Problem
from curvemix.regression.set_up import unweighted
from curvemix.regression.weighting import unit_weights
from curvemix.terms import Units

# Of the criterion.
TOLERANCE = 1e-6


def fit_same_time(problem: Problem, options: RandomOptions, errors: str) -> RegressionModel:
    """Generalised least squares at each time, and then smoothing."""
    _check_options(options, errors)
    given = replace(problem, common_basis=None)
    problem = unweighted(given)
    structure = build_structure(problem, replace(options, residual="white"))
    plain, cells = fit_penalised(problem.equations, problem.smoothing), time_cells(problem)
    part, centres = read_cells(problem, structure, plain.coefficients, cells, single=False)
    templates = tuple(replace(c, frequencies=None, angles=None) for c in structure.templates)
    templates = tuple(replace(c, n_copies=cells.size) for c in templates)
    structure = replace(structure, templates=templates)
    with Progress("Estimating the covariance") as tick:
        likelihood = cell_likelihood(part, options.reml, templates)
        point, record = minimise(likelihood, templates, tick=tick, tolerance=TOLERANCE)
    mixed = SameTimeFit(
        *(structure, plain.coefficients, point.components, None, point.fit, record),
        plain.smoothing / problem.equations.information,
        problem=problem,
        cells=cells,
        centres=centres,
        rows=problem.mean_rows(cells),
    )
    completion = Completion(mixed)
    try:
        smooth, light = smooth_cells(problem, mixed, completion, problem.smoothing)
    except np.linalg.LinAlgError:
        raise ModelError(
            f"With a predictor that is a curve, these points support regressions at {cells.size} "
            f"times, which cannot determine {problem.spectrum.modes.size} basis functions. Leave "
            "out smoothing=, or use a smaller basis."
        ) from None
    samples, overlap = _samples(problem, mixed, completion, light)
    base = light.coefficients - samples[0].influence.sum(axis=0)
    mixed = replace(mixed, smoothed=smooth.coefficients - mixed.pilot, base=base)
    mixed = replace(mixed, gaps=completion.counts)
    sampling = problem.sampling(smooth.coefficients, light.coefficients, samples, None, overlap)
    fit = Fit.of(problem, sampling, smooth.smoothing, smooth.edf, point.fit.scale, errors)
    return RegressionModel(given, fit, mixed, first_stage=samples[0])


def _check_options(options: RandomOptions, errors: str) -> None:
    given = {
        "residual='ar1'": options.residual == "ar1",
        "random_basis=": options.basis is not None,
        "errors='model'": errors == "model",
    }
    if names := [name for name, used in given.items() if used]:
        raise OptionError(
            f"{names[0]} needs a covariance across times, and with a predictor that is a curve "
            "the model has one within each time only. Leave it out."
        )


def smooth_cells(
    problem: Problem, mixed: SameTimeFit, completion: Completion, smoothing: np.ndarray
) -> tuple[Smooth, Smooth]:
    """The estimate and the light fit, each cell weighing as much as its observed information."""
    fit, rows = mixed.evaluation, mixed.rows
    information, free = mixed.equations()
    free = free + completion.move
    scores = np.einsum("fab,bf->af", information, free)
    normal, step = in_modes(information, rows), scores @ rows
    rhs = multiply(normal, mixed.pilot) + step
    total = float(np.vdot(mixed.pilot, rhs + step) + np.vdot(free, scores))
    equations: NormalEquations = replace(
        problem.equations, gaps=None, normal=normal, rhs=rhs, total=total
    )
    smooth = fit_penalised(equations, smoothing, fit.scale)
    # REML takes the cells' errors as independent, and so takes slow ones for a reason to smooth.
    most = np.where(np.isnan(smoothing), mixed.ceiling * equations.information, np.inf)
    if (most < smooth.smoothing).any():
        smooth = fit_penalised(equations, np.minimum(most, smooth.smoothing), fit.scale)
    return smooth, fit_lightly(equations, smooth, problem.detail)


def _samples(
    problem: Problem, mixed: SameTimeFit, completion: Completion, light: Smooth
) -> tuple[list[Sample], np.ndarray | None]:
    """A sample for each outermost factor; and, if they cross, the influence of their cells."""
    structure = mixed.structure
    groupings = [(problem.units, list(range(len(structure.factors))))]
    if structure.crossed:
        factors = {tier: structure.factors[tier] for tier in structure.outermost}
        groupings = [
            (Units(f.factor, f.codes, len(f.levels)), structure.inside(a))
            for a, f in factors.items()
        ]
    reduced = [mixed.by_unit(*each) for each in groupings]
    informations = [_information(problem, mixed, matrices) for matrices, _ in reduced]
    largest = max(range(len(groupings)), key=lambda a: groupings[a][0].count)
    check_units(problem, groupings[largest][0], informations[largest])
    step = (light.coefficients - mixed.pilot) @ mixed.rows.T - completion.move
    if not structure.crossed:
        matrices, sides = reduced[0]
        scores = (sides - matrices @ step.T[..., None])[..., 0].mT
        if completion.curves is not None:
            scores += sum_by_unit(problem.units.codes, completion.scores(groupings[0][1]))
        return [Sample(multiply(light.inverse, scores @ mixed.rows), informations[0])], None

    def influence(codes: np.ndarray, kept: Collection[int]) -> np.ndarray:
        scores = mixed.scores(step, kept)
        if completion.curves is not None:
            scores += completion.scores(kept)
        return multiply(light.inverse, sum_by_unit(codes, scores) @ mixed.rows)

    samples = [
        Sample(influence(units.codes, kept), information, factor=units.name)
        for (units, kept), information in zip(groupings, informations, strict=True)
    ]
    codes = np.column_stack([units.codes for units, _ in groupings])
    pairs = np.unique(codes, axis=0, return_inverse=True)[1].ravel()
    return samples, influence(pairs, set.intersection(*(set(kept) for _, kept in groupings)))


def _information(problem: Problem, mixed: SameTimeFit, matrices: np.ndarray) -> Information:
    """The units' matrices, summed from cells into the windows of the problem's support."""
    cell, counts = mixed.cells.index(problem.times), problem.sums.counts
    shares = summing_matrix(cell, mixed.cells.size, (counts / mixed.part.counts[cell])[:, None])
    windows = shares @ Hats(problem.support.nodes).evaluate(problem.times)
    weights = unit_weights(problem.design, problem.units)
    return Information.dense(np.tensordot(windows, matrices, (0, 1)), weights)
