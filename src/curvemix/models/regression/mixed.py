"""Regression under an estimated covariance, in two stages.

The first is unpenalised generalised least squares, with the covariance found by REML. The second
smooths those curves. A penalty in the GLS metric would shrink the low frequencies, where correlated
errors are largest and the signal lives; one in the plain L2 metric flattens detail that is in fact
measured precisely. The mean of the two metrics does neither.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from curvemix.errors import ConvergenceError, ModelError
from curvemix.models.regression.problem import Problem
from curvemix.models.regression.record import RegressionModel, Units
from curvemix.models.regression.structure import RandomOptions, Structure, build_structure
from curvemix.models.regression.units import find_leverage, sum_by_unit
from curvemix.numerics.batched import matrix_roots
from curvemix.numerics.mixed.adapt import adapted_moments
from curvemix.numerics.mixed.covariance import Component, tier_roots
from curvemix.numerics.mixed.elimination import Sweep, Tier
from curvemix.numerics.mixed.likelihood import Evaluation, Likelihood
from curvemix.numerics.mixed.optimise import OptimiserRecord, minimise
from curvemix.numerics.mixed.parts import CompletePart, GeneralPart, Part
from curvemix.numerics.mixed.posterior import Posterior
from curvemix.numerics.mixed.serial import SerialProducts
from curvemix.numerics.mode_blocks import multiply, null_projector, regroup
from curvemix.numerics.penalised import LeastSquares, Smooth, fit_lightly, fit_penalised
from curvemix.numerics.residuals import curve_grams, project_blocks
from curvemix.numerics.uncertainty import Smoother, Uncertainty
from curvemix.progress import Progress

# Cross-products held for curves with gaps, in numbers.
MAX_CELLS = 4 * 10**8


@dataclass(frozen=True)
class MixedFit:
    """The first stage. Its response is what the `pilot` coefficients leave."""

    structure: Structure
    likelihood: Likelihood
    pilot: np.ndarray
    components: tuple[Component, ...]
    angle: float | None
    memory: float | None
    """Log time constant of serial correlation; `angle` is the optimiser's form of it."""
    optimiser: OptimiserRecord
    smoothed: np.ndarray | None = None
    """The second stage's coefficients, less the `pilot`."""

    @cached_property
    def posterior(self) -> Posterior:
        fit = Evaluation(self.likelihood, tier_roots(self.components), self.memory)
        return Posterior(fit, self.structure.span)

    @cached_property
    def predictor(self) -> Posterior:
        """Random curves about the smoothed coefficients, so that the two add up to the data."""
        return replace(self.posterior, given=self.smoothed)

    @cached_property
    def covariances(self) -> list[np.ndarray]:
        """Each tier's covariance over (standardised term, mode), in the response's units.

        The smooth model has the same variance at all times, which the data need not. So it serves
        as a prior, and this is the covariance of the random curves given the data.
        """
        fit = self.posterior.fit
        if self.structure.options.covariance == "unstructured":
            return [fit.scale * (root @ root.mT)[0] for root in fit.roots]
        links = [np.zeros(root.shape[1:]) for root in fit.roots]
        for component in self.components:
            links[component.tier][np.ix_(component.rows, component.rows)] = 1
        return adapted_moments(self.posterior, self.structure.tiers, links, self.structure.varying)

    def pointwise_covariance(self, tier: int, t: np.ndarray) -> np.ndarray:
        """(time, term, term) covariance of a tier's standardised terms at equal times."""
        rows = self.structure.modes.evaluate(t)
        q = rows.shape[1]
        r = len(self.covariances[tier]) // q
        split = self.covariances[tier].reshape(r, q, r, q).transpose(0, 2, 1, 3)
        return np.einsum("abtk,tk->tab", rows @ split, rows)

    def random_curves(self, tier: int, t: np.ndarray) -> np.ndarray:
        """(level, term, time) predictions for a factor's own terms."""
        effects = self.structure.transforms[tier] @ self.predictor.effects(tier)
        return effects @ self.structure.modes.evaluate(t).T

    def random_errors(self, tier: int, t: np.ndarray) -> np.ndarray:
        """(level, term, time) standard errors of `random_curves`."""
        structure = self.structure
        transform, rows = structure.transforms[tier], structure.joint.evaluate(t)
        member = np.unique(structure.tiers[tier].groups, return_index=True)[1]
        curves = np.repeat(member, len(transform))
        codes = [own.groups[curves] for own in structure.tiers[:-1]]
        weights = [np.zeros((len(curves), own.weights.shape[1])) for own in structure.tiers]
        weights[tier] = np.tile(transform, (len(member), 1))
        return np.sqrt(self.posterior.variance(codes, weights, rows)).reshape(
            len(member), -1, len(t)
        )

    def predicted(self, codes: list[np.ndarray], terms: list[np.ndarray]) -> np.ndarray:
        """(curve, mode) sums of the factors' random curves; a code of -1 adds nothing."""
        total = np.zeros((len(codes[0]), self.structure.modes.size))
        for tier, (own, z) in enumerate(zip(codes, terms, strict=True)):
            total += np.einsum(
                "na,nak->nk", z * (own >= 0)[:, None], self.predictor.effects(tier)[own]
            )
        return total


def fit_mixed(
    problem: Problem,
    options: RandomOptions,
    errors: str,
    units: Units,
) -> RegressionModel:
    """Fit both stages. `errors` is "model" for the model's own, and otherwise a sandwich."""
    structure = build_structure(problem, options)
    pilot = fit_penalised(problem.equations, problem.smoothing).coefficients
    likelihood = _likelihood(problem, structure, pilot)
    with Progress("Estimating the covariance") as tick:
        start = _rough_start(problem, structure, likelihood)
        point, record = minimise(likelihood, structure.templates, start, tick)
    fit, q = point.fit, structure.modes.size
    smooth, equations = smooth_stage(problem, fit, pilot, q, problem.smoothing)
    smoothed = smooth.coefficients - pilot
    mixed = MixedFit(
        structure, likelihood, pilot, point.components, point.angle, fit.memory, record, smoothed
    )
    fits = [smooth, fit_lightly(equations, smooth, problem.detail)]
    leverage = find_leverage(problem, units, _unit_roots(problem, mixed, units), fits[-1].edf)
    # Scores are taken after the first stage's inverse, where they are errors in its coefficients.
    if errors == "model":
        uncertainty = Uncertainty(None, fit.scale * fit.inverse, leverage)
    else:
        scores = sum_by_unit(
            units, problem.columns.x, Posterior(fit, structure.span).pulls[:, : pilot.shape[1]]
        )
        uncertainty = Uncertainty(multiply(fit.inverse, leverage.correct(scores)), None, leverage)
    smoothers = [
        Smoother(
            problem.unshifted(each.coefficients),
            each.inverse @ equations.normal,
            fit.scale**0.5 * each.bias(smooth.smoothing),
        )
        for each in fits
    ]
    noise = float(fit.scale)
    return RegressionModel(
        problem, smoothers, smooth.smoothing, smooth.edf, noise, errors, units, uncertainty, mixed
    )


def _likelihood(problem: Problem, structure: Structure, pilot: np.ndarray) -> Likelihood:
    equations, joint, counts = problem.equations, structure.joint, problem.design.counts
    split, whole = np.flatnonzero(structure.separable), np.flatnonzero(~structure.separable)
    serial = structure.options.residual == "ar1"
    if len(whole) * joint.size * max(joint.size, counts.max() * serial) > MAX_CELLS:
        raise ModelError(
            f"{len(whole)} curves with {joint.size} basis functions are too many for this "
            "covariance model. Use a smaller basis."
        )
    parts: list[Part] = []
    if serial:
        if counts.max() < 2:
            raise ModelError("residual='ar1' needs curves with several points. Use 'white'.")
        products = SerialProducts.of(problem.residuals(pilot), counts, joint)
        grams = (products.columns.mT @ products.columns)[:, None]
        parts.append(GeneralPart(whole, structure.tiers, grams, structure.span, products))
    else:
        residuals = project_blocks(problem.residuals(pilot), len(counts), joint)
        if len(split):
            tiers = [tier.take(split) for tier in structure.tiers]
            energy = len(problem.times) * problem.spectrum.energy
            sums = residuals.products[split], residuals.squares[split]
            parts.append(CompletePart(split, tiers, energy, *sums))
        if len(whole):
            grams = np.empty((len(whole), 1, joint.size + 1, joint.size + 1))
            grams[:, 0, :-1, :-1] = curve_grams(problem.blocks(whole), len(whole), joint)
            grams[:, 0, -1, :-1] = grams[:, 0, :-1, -1] = residuals.products[whole]
            grams[:, 0, -1, -1] = residuals.squares[whole]
            tiers = [tier.take(whole) for tier in structure.tiers]
            parts.append(GeneralPart(whole, tiers, grams, structure.span))
    unidentified = null_projector(equations.normal, equations.active)
    likelihood = Likelihood(parts, equations.n_points, unidentified, structure.options.reml)
    n_parameters = sum(component.n_parameters for component in structure.templates)
    if equations.n_points <= likelihood.rank + n_parameters:
        raise ModelError(
            f"{equations.n_points} observed points cannot estimate {likelihood.rank} coefficients "
            f"and {n_parameters} covariance parameters. Use a smaller basis, or fewer terms."
        )
    return likelihood


def _rough_start(
    problem: Problem, structure: Structure, likelihood: Likelihood
) -> tuple[tuple[Component, ...], None] | None:
    """Where most participants have no gaps, their optimum is close, and cheap to find."""
    if len(likelihood.parts) == 1 or structure.separable.mean() < 0.5:
        return None
    part = likelihood.parts[0]
    normal = Sweep(part.layout, part.reduce().pairs, []).pairs[(len(structure.factors),) * 2][0]
    hidden = null_projector(normal, problem.equations.active)
    complete = Likelihood([part], len(part.rows) * len(problem.times), hidden, likelihood.reml)
    try:
        return minimise(complete, structure.templates, tolerance=1e-2)[0].components, None
    except (ConvergenceError, np.linalg.LinAlgError):
        return None


def _average_covariances(roots: list[np.ndarray], q: int) -> list[np.ndarray]:
    """Each tier's relative covariance between its terms, averaged over time."""
    return [regroup(root @ root.mT, q).sum(axis=0) for root in roots]


def smooth_stage(
    problem: Problem, fit: Evaluation, pilot: np.ndarray, q: int, smoothing: np.ndarray
) -> tuple[Smooth, LeastSquares]:
    """Smooth the GLS curves, and also return the equations that were solved.

    Their metric is the mean of the GLS information and the information that there would be if
    every source kept its variance but lost its correlation over time, as `fosr` assumes.
    """
    likelihood = fit.likelihood
    averages = _average_covariances(fit.roots, q)
    n_factors = len(likelihood.parts[0].tiers) - 1
    pointwise = 1 + sum(float(average[0, 0]) for average in averages[n_factors:])
    n_points = max(problem.design.counts.mean(), q)
    roots = [
        np.repeat(matrix_roots(average / (pointwise * n_points)).T[None], q, axis=0)
        for average in averages[:n_factors]
    ]
    white = likelihood.normal_equations(likelihood.sweep(roots)[1])[0] / pointwise
    metric = (white + likelihood.normal_equations(fit.sweeps)[0]) / 2
    estimate = pilot + fit.coefficients

    def equations(normal: np.ndarray) -> LeastSquares:
        rhs = multiply(normal, estimate)
        total = float(np.vdot(estimate, rhs))
        return replace(problem.equations, gaps=None, normal=normal, rhs=rhs, total=total)

    mean = equations(metric)
    smooth = fit_penalised(mean, smoothing, fit.scale)
    if np.isnan(smoothing).any():
        # Filtered data have many precise, empty modes, which would vote for smoothing the rest.
        most = fit_penalised(equations(white), smoothing, fit.scale).smoothing
        if (most < smooth.smoothing).any():
            smooth = fit_penalised(mean, np.minimum(most, smooth.smoothing), fit.scale)
    return smooth, mean


def _unit_roots(problem: Problem, mixed: MixedFit, units: Units) -> np.ndarray:
    """Roots of each unit's information in the matching mixed model for one number per curve."""
    structure, counts = mixed.structure, problem.design.counts
    averages = _average_covariances(tier_roots(mixed.components), structure.modes.size)
    n_factors = len(structure.factors)
    # A smoother averages the noise over about a tenth of a curve.
    variance = sum(average[0, 0] for average in averages[n_factors:]) + np.minimum(1, 10 / counts)
    if not n_factors and units.count == len(counts):
        return (problem.columns.x / np.sqrt(variance)[:, None])[np.argsort(units.codes), None]
    grams = np.zeros((len(counts), 1, 2, 2))
    grams[:, 0, 0, 0] = 1 / variance
    tiers = [replace(tier, span=slice(0, 1)) for tier in structure.tiers[:-1]]
    tiers.append(Tier(units.codes, units.count, problem.columns.x, slice(0, 1)))
    part = GeneralPart(np.arange(len(counts)), tiers, grams, slice(0, 1))
    roots = [matrix_roots(average).T[None] for average in averages[:n_factors]]
    return matrix_roots(Sweep(part.layout, part.reduce().pairs, roots).reduced()[0][:, 0])
