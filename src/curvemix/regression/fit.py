"""From a design and options to a fitted regression."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from curvemix.errors import FitWarning, ModelError, OptionError, first_few, warn
from curvemix.linalg.bases import Basis, Subspace
from curvemix.linalg.basis_choices import BasisChoice, PrincipalComponents
from curvemix.linalg.regressors import times
from curvemix.regression.aliasing import warn_of_blind_spots
from curvemix.regression.family import Family
from curvemix.regression.filling import allow_for_filling
from curvemix.regression.kernel import KernelOptions, fit_kernel
from curvemix.regression.least_squares import fit_least_squares
from curvemix.regression.mixed.same_time import fit_same_time
from curvemix.regression.mixed.structure import RandomOptions
from curvemix.regression.mixed.two_stages import fit_mixed
from curvemix.regression.model import RegressionModel
from curvemix.regression.problem import Problem
from curvemix.regression.set_up import Smoothing, set_up
from curvemix.regression.surface_smoothing import smooth_surfaces
from curvemix.regression.weighting import check_weighting
from curvemix.terms import Design, find_units, sampling_weights

Cluster = str | Sequence[str] | Literal[False] | None
# A mean of this many SDs leaves five digits of a variance.
_FARTHEST = 3e5


def fit_regression(
    design: Design,
    basis: BasisChoice,
    smoothing: Smoothing,
    errors: str,
    cluster: Cluster = None,
    random: RandomOptions | None = None,
    family: str = "gaussian",
    kernel: KernelOptions | None = None,
) -> RegressionModel:
    """Fit by penalised likelihood; or under an estimated covariance; or by a kernel method."""
    units = find_units(design, False if errors == "independent" else cluster)
    check_weighting(design, units, errors)
    chosen: BasisChoice | Basis = basis
    if isinstance(basis, PrincipalComponents):
        if design.channels or family != "gaussian":
            raise OptionError(
                "A PrincipalComponents basis describes a Gaussian response, not the effects of "
                "functional predictors or a link scale. Use another basis."
            )
        plain = replace(design, random=())
        chosen = _principal_basis(set_up(plain, basis, "reml", find_units(plain, False)), basis)
    same_time = random is not None and random.same_time(design, family == "gaussian")
    if same_time and not design.random:
        # Within one time, curves without random terms are independent: GLS is least squares.
        random, errors = None, "same_time"
    # A covariance model weighs the curves by itself.
    rates = sampling_weights(design) if random is None else None
    problem = set_up(design, chosen, smoothing, units, Family.of(family, design), rates)
    warn_of_blind_spots(problem)
    if problem.separated:
        warn(problem.separated, FitWarning)
    if kernel is not None:
        if design.surfaces:
            raise OptionError("s() and ff() terms need method='spline'.")
        return fit_kernel(problem, kernel)
    if random is None:
        model = fit_least_squares(problem, errors)
    else:
        _check_digits(problem)
        model = (fit_same_time if same_time else fit_mixed)(problem, random, errors)
    return allow_for_filling(smooth_surfaces(model))


def _check_digits(problem: Problem) -> None:
    """A covariance is estimated from the products of the predictors' curves as they were given."""
    x = problem.columns.regressors
    if not x.fragile:
        return
    sizes = np.linalg.norm(np.linalg.inv(x.transform), axis=0)
    if (sizes * np.linalg.norm(x.transform, axis=1))[x.channel > 0].max() > _FARTHEST:
        raise ModelError(
            f"A functional predictor ({first_few(problem.design.channels)}) is so far from zero "
            "for its spread that the covariance would be lost in rounding. Write center(x) for "
            "each such x."
        )


def _principal_basis(problem: Problem, choice: PrincipalComponents) -> Subspace:
    """Smooth each curve by its prediction under a random-curve model, and decompose them."""
    model = fit_mixed(problem, RandomOptions(), "model")
    assert model.mixed is not None
    size = problem.spectrum.n_resolved
    curves = (problem.columns.x @ model.fit.coefficients)[:, :size]
    deviations = model.mixed.posterior.effects(0)[:, 0]
    curves[:, : deviations.shape[1]] += deviations
    mean = np.average(curves, axis=0, weights=problem.weights)
    variances, components = np.linalg.eigh(
        times((curves - mean).T, problem.weights) @ (curves - mean)
    )
    variances, components = variances[::-1], components[:, ::-1]
    available = np.count_nonzero(variances > 1e-12 * variances[0] + 1e-24 * (curves**2).sum())
    count = choice.k or 1 + np.count_nonzero(
        np.cumsum(variances[: max(available - 1, 0)]) < choice.pve * variances.sum()
    )
    if count > available:
        raise ModelError(
            f"These curves have {available} principal components, not {count}. Use a smaller k, "
            "or another basis."
        )
    constant = problem.spectrum.modes.constant[:size]
    mean[0] = 0
    spanning = np.column_stack(
        [constant, components[:, :count], mean / (np.linalg.norm(mean) or 1)]
    )
    orthonormal, triangle = np.linalg.qr(spanning)
    orthonormal = orthonormal[:, np.abs(np.diag(triangle)) > 1e-8]
    matrix = problem.spectrum.modes.matrix[:, :size] @ orthonormal
    matrix *= np.sign(matrix[np.abs(matrix).argmax(axis=0), np.arange(matrix.shape[1])])
    name = f"{count} principal components, the mean curve and a constant"
    return Subspace(problem.spectrum.modes.parent, matrix, name)
