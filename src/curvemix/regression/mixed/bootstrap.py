"""Resample a mixed model's participants, from their cross-products."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from curvemix.errors import ConvergenceError, ModelError
from curvemix.inference.infer import Sample
from curvemix.linalg.mode_blocks import null_projector, regroup
from curvemix.linalg.penalised_reml import fit_lightly
from curvemix.regression.mixed import same_time
from curvemix.regression.mixed.cells import CellPart, cell_likelihood
from curvemix.regression.mixed.covariance import tier_roots
from curvemix.regression.mixed.dropout import Completion
from curvemix.regression.mixed.optimise import minimise
from curvemix.regression.mixed.reml import Evaluation, Likelihood
from curvemix.regression.mixed.same_time_fit import SameTimeFit
from curvemix.regression.mixed.two_stages import smooth_stage
from curvemix.regression.model import RegressionModel
from curvemix.resampling import Draws, expand_groups, resample_groups


@dataclass(frozen=True)
class Refit:
    """One draw: the smoothed and the lightly smoothed coefficients, and the covariances."""

    coefficients: np.ndarray
    covariances: list[np.ndarray]
    noise_variance: float


@dataclass(frozen=True)
class _Refitter:
    model: RegressionModel
    refit: bool

    def __call__(self, picks: np.ndarray) -> Refit:
        model, mixed = self.model, self.model.mixed
        assert mixed is not None
        likelihood = self._resampled(picks)
        if self.refit:
            start = mixed.components, mixed.angle
            tolerance = same_time.TOLERANCE if isinstance(mixed, SameTimeFit) else None
            fit = minimise(likelihood, mixed.structure.templates, start, tolerance=tolerance)[0].fit
        else:
            fit = Evaluation(likelihood, tier_roots(mixed.components), mixed.memory)
        smoothing = model.problem.smoothing if self.refit else model.fit.smoothing
        q = mixed.structure.modes.size
        if isinstance(mixed, SameTimeFit):
            drawn = replace(mixed, evaluation=fit)
            smooth, light = same_time.smooth_cells(
                model.problem, drawn, Completion(drawn), smoothing
            )
            # The same covariance at every time is an equal share of it in every mode.
            roots = [np.repeat(root[:1], q, axis=0) / np.sqrt(q) for root in fit.roots]
        else:
            smooth, equations = smooth_stage(
                model.problem, fit, mixed.pilot, q, smoothing, mixed.ceiling
            )
            light, roots = fit_lightly(equations, smooth, model.problem.detail), fit.roots
        coefficients = model.problem.unshifted(np.array([smooth.coefficients, light.coefficients]))
        centre = np.array([model.fit.coefficients, model.fit.sampling.light])
        covariances = [fit.scale * regroup(r @ r.mT, 1)[0] for r in roots] if self.refit else []
        return Refit(centre + mixed.enlarge(coefficients - centre), covariances, float(fit.scale))

    def _resampled(self, picks: np.ndarray) -> Likelihood:
        """Each pick is a new participant, even where it repeats another."""
        model, mixed = self.model, self.model.mixed
        assert mixed is not None
        parts = []
        for part in mixed.likelihood.parts:
            own, copy = expand_groups(model.problem.units.codes[part.rows], picks)
            if len(own):
                parts.append(part.take(own, copy))
        rows = np.concatenate([part.rows for part in parts])
        x = np.concatenate(
            [piece[rows] for piece in model.problem.columns.regressors.pieces.values()]
        )
        if np.linalg.eigvalsh(x.T @ x)[0] < 1e-10 * len(x):
            raise ModelError("The participants drawn leave a term without variation.")
        likelihood = replace(
            mixed.likelihood, parts=parts, n_points=int(model.problem.design.counts[rows].sum())
        )
        if model.problem.complete.all() and not model.problem.design.channels:
            return likelihood
        if isinstance(part := parts[0], CellPart):
            return cell_likelihood(part, likelihood.reml, mixed.structure.templates)
        # With gaps, the participants drawn may leave a stretch of time unobserved.
        nothing = [
            0 * root for root in tier_roots(mixed.components)[: len(mixed.structure.factors)]
        ]
        normal = likelihood.normal_equations(likelihood.sweep(nothing)[1])[0]
        unidentified = null_projector(normal, model.problem.equations.active)
        return replace(likelihood, unidentified=unidentified)


def bootstrap(
    model: RegressionModel, n_draws: int, refit: bool, seed: int, n_jobs: int | None
) -> tuple[RegressionModel, Draws[Refit]]:
    """The model with its sampling errors taken from a bootstrap, and the draws."""
    assert model.mixed is not None
    weighted = model.problem.design.weights is not None
    if model.mixed.structure.crossed or weighted or not model.problem.family.gaussian:
        raise ModelError(
            "The bootstrap resamples participants in a Gaussian model with nested factors. For "
            "crossed factors, weights or another family, use the fit's own robust intervals."
        )
    # Workers need the cross-products, not the curves.
    design = model.problem.design.without_curves()
    light = replace(
        model,
        problem=replace(model.problem, design=design),
        mixed=replace(model.mixed, problem=None),
    )
    failures = (ConvergenceError, ModelError, np.linalg.LinAlgError)
    count = model.problem.units.count
    draws = resample_groups(_Refitter(light, refit), count, n_draws, seed, n_jobs, failures)
    stacked = np.array([draw.coefficients[1] for draw in draws.values])
    # Resampling n units understates a variance by (n - 1) / n.
    spread = (stacked - stacked.mean(axis=0)) * np.sqrt(count / (count - 1) / (len(stacked) - 1))
    sampling = model.fit.sampling
    sampling = replace(sampling, samples=(Sample(spread, sampling.samples[0].information, False),))
    return replace(model, fit=replace(model.fit, sampling=sampling, errors="bootstrap")), draws
