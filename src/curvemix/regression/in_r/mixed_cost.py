"""Roughly how many seconds R needs for a mixed model, erring towards too many."""

from __future__ import annotations

import numpy as np

from curvemix.regression.mixed.record import MixedFit
from curvemix.regression.problem import Problem

_DENSE, _SPARSE, _CALL = 4e-10, 1.5e-9, 2e-4


def lmer_seconds(problem: Problem, mixed: MixedFit) -> float:
    """For a plain call of lmer or nlme, which work on every observed point."""
    counts = problem.design.counts
    return _evaluations(mixed) * _evaluation(mixed, counts.sum(), counts.sum(), counts > 0)


def deviance_seconds(problem: Problem, mixed: MixedFit) -> float:
    """For the search of lme4's deviance function, on rows reduced to the basis."""
    structure, counts, rank = mixed.structure, problem.design.counts, mixed.likelihood.rank
    q, size, split = structure.modes.size, structure.joint.size, structure.separable
    q, size = q * structure.n_channels, size * structure.n_channels
    each = _evaluation(
        mixed, np.minimum(counts, size)[~split].sum(), np.minimum(counts, q)[~split].sum(), ~split
    )
    if split.any():
        # Those curves make one small model per function, and all parts share the fixed effects.
        each += size * (2 * _CALL + 5e-7 * split.sum()) + _DENSE * rank**3 / 3
    # Serial correlation changes the rows, so the model is built anew in most evaluations.
    return _evaluations(mixed) * (each if mixed.memory is None else 3 * each + 0.005)


def laplace_seconds(problem: Problem, mixed: MixedFit) -> float:
    """For the search of glmer's deviance function, with gradients by differences."""
    count = mixed.likelihood.rank + sum(own.n_parameters for own in mixed.components)
    return 40 * count * _inner_iteration(problem, mixed, 0)


def glmer_seconds(problem: Problem, mixed: MixedFit) -> float:
    """For a plain call of glmer, whose search includes the fixed coefficients."""
    count = mixed.likelihood.rank + sum(own.n_parameters for own in mixed.components)
    return count * (20 + 4 * count) * 2 * _inner_iteration(problem, mixed, mixed.likelihood.rank)


def _inner_iteration(problem: Problem, mixed: MixedFit, p: int) -> float:
    counts = problem.design.counts
    each = _evaluation(mixed, counts.sum(), counts.sum(), counts > 0, p)
    return 3 * (each + 3e-7 * counts.sum())


def slowdown(mixed: MixedFit) -> float:
    """bobyqa crawls towards a singular unstructured covariance."""
    spectra = [np.linalg.eigvalsh(c.matrix) for c in mixed.components if c.frequencies is None]
    return 3.0 if any(values[0] <= 1e-6 * values[-1] for values in spectra) else 1.0


def usual_seconds(problem: Problem) -> float:
    """For pffr, which gives 5 functions to each column and to each level of a random term."""
    design = problem.design
    terms = sum(len(factor.columns) for factor in design.random)
    size = 20 + 5 * (
        len(design.columns) + sum(len(f.levels) * len(f.columns) for f in design.random)
    )
    return float(1 + 5e-9 * (terms + 1) * size**3)


def _evaluations(mixed: MixedFit) -> float:
    count = sum(component.n_parameters for component in mixed.components)
    return count * (90 if mixed.structure.options.covariance == "smooth" else 20 + 8 * count)


def _evaluation(
    mixed: MixedFit, rows: int, dense_rows: int, curves: np.ndarray, p: int | None = None
) -> float:
    """The fixed design is dense in all the `rows` of the `curves`; the random one, in some."""
    structure, p = mixed.structure, mixed.likelihood.rank if p is None else p
    q, own = structure.modes.size, structure.options.residual == "smooth"
    width = q * (own + sum(len(factor.columns) for factor in structure.factors))
    effects = q * own * curves.sum()
    effects += q * sum(len(np.unique(f.codes[curves])) * len(f.columns) for f in structure.factors)
    # Crossed factors fill in the Cholesky factor.
    crossed = structure.factors[structure.n_nested :]
    together = q * sum(len(f.levels) * len(f.columns) for f in crossed) * curves.any()
    shared = effects - q * own * curves.sum()
    return float(
        _CALL
        + _SPARSE * together**2 * shared / 2
        + _DENSE * (rows + effects) * p * (p + 20)
        + _SPARSE * dense_rows * width * (width + p)
    )
