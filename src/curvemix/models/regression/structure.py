"""The random part of a model: its tiers, its basis, and the checks that it must pass."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from curvemix.design import Design, RandomTerm
from curvemix.errors import FormulaError, ModelError, OptionError, first_few
from curvemix.models.bases import BasisChoice, PrincipalComponents, PSpline
from curvemix.models.regression.problem import Problem
from curvemix.numerics.bases import Basis, Subspace
from curvemix.numerics.mixed.covariance import Component
from curvemix.numerics.mixed.elimination import Tier
from curvemix.numerics.spectrum import Spectrum, diagonalise

MAX_UNSTRUCTURED = 48
_UNSTRUCTURED_SIZE = 4
# Curves with gaps cost about this many multiplications in one evaluation of the default model.
_WORK = 6e6
_FEWEST_MODES = 15


@dataclass(frozen=True)
class RandomOptions:
    """What the user asked of the random part."""

    basis: BasisChoice | None = None
    covariance: str = "smooth"
    residual: str = "smooth"
    reml: bool = True


@dataclass(frozen=True)
class Structure:
    """The random curves of a model, in modes with a mean square of 1."""

    options: RandomOptions
    factors: tuple[RandomTerm, ...]
    """Innermost first."""
    transforms: tuple[np.ndarray, ...]
    """Each factor's standardised columns are `z @ transform`."""
    modes: Subspace
    joint: Subspace
    """The fixed modes, then the random ones unless they are the leading fixed ones."""
    tiers: list[Tier]
    """The factors', then the fixed effects'."""
    span: slice
    """The random modes among `joint`."""
    separable: np.ndarray
    """Mask of the curves whose participant's likelihood splits by mode."""
    templates: tuple[Component, ...]
    varying: np.ndarray
    """Mask of the fixed columns whose coefficient varies over time."""

    @property
    def reported_basis(self) -> tuple[Basis, np.ndarray]:
        """The basis in which users see covariances, and the map from modes to its coefficients."""
        if self.span.start:
            return self.modes.parent, self.modes.matrix
        name = f"the basis' {self.modes.size} smoothest orthonormal functions"
        return replace(self.modes, name=name), np.eye(self.modes.size)


def build_structure(problem: Problem, options: RandomOptions) -> Structure:
    """Order the factors, choose the random modes, and refuse what the data cannot support."""
    design, fixed = problem.design, problem.spectrum
    factors = _nested(design, options)
    own_basis = options.basis is not None or options.covariance == "unstructured"
    separable = problem.complete & (not own_basis and options.residual != "ar1")
    if factors:
        outer = factors[-1].codes
        separable = (np.bincount(outer, ~separable) == 0)[outer]
    size = fixed.modes.size
    if own_basis:
        spectrum = _own_spectrum(problem, options)
        q = spectrum.modes.size
        joint, span = fixed.modes.beside(spectrum.modes), slice(size, size + q)
    else:
        affordable = _WORK / (max(float((~separable).sum()), 1e-9) * size**2)
        q = int(min(fixed.n_resolved, max(_FEWEST_MODES, affordable)))
        spectrum, joint, span = fixed, fixed.modes, slice(0, q)
    if options.covariance == "unstructured":
        for factor in factors:
            _check_unstructured(design, factor, q)

    transforms = tuple(_whitening(factor) for factor in factors)
    tiers = [
        Tier(factor.codes, len(factor.levels), factor.z @ transform, span)
        for factor, transform in zip(factors, transforms, strict=True)
    ]
    tiers.append(Tier(np.zeros(len(design.rows), np.intp), 1, problem.columns.x, slice(0, size)))
    blocks = [factor.blocks for factor in factors] + [((0,),)] * (options.residual == "smooth")
    frequencies = _frequencies(spectrum, q) if options.covariance == "smooth" else None
    templates = tuple(
        _template(tier, np.array(terms), q, frequencies)
        for tier, own in enumerate(blocks)
        for terms in own
    )
    modes = spectrum.modes.leading(q)
    return Structure(
        options,
        factors,
        transforms,
        modes,
        joint,
        tiers,
        span,
        separable,
        templates,
        ~design.constant,
    )


def _nested(design: Design, options: RandomOptions) -> tuple[RandomTerm, ...]:
    factors = tuple(sorted(design.random, key=lambda factor: -len(factor.levels)))
    for inner, outer in pairwise(factors):
        parent = np.zeros(len(inner.levels), np.intp)
        parent[inner.codes] = outer.codes
        if (parent[inner.codes] != outer.codes).any():
            raise FormulaError(
                f"{inner.factor!r} and {outer.factor!r} are crossed, and only nested factors can "
                "be fitted. If labels are merely reused, write (1 | outer/inner)."
            )
        if len(inner.levels) == len(outer.levels):
            raise ModelError(
                f"{inner.factor!r} and {outer.factor!r} group the curves in the same way, so their "
                "random curves cannot be told apart. Keep one of them."
            )
    if factors and options.residual == "smooth" and len(factors[0].levels) == len(design.rows):
        raise ModelError(
            f"Every level of {factors[0].factor!r} has one curve, and residual='smooth' already "
            "gives each curve its own random curve. Remove that term, or use residual='white'.",
            code="one_curve_per_group",
        )
    return factors


def _own_spectrum(problem: Problem, options: RandomOptions) -> Spectrum:
    choice = options.basis or PSpline()
    if isinstance(choice, PrincipalComponents):
        raise OptionError(
            "random_basis cannot be PrincipalComponents. Give that as basis, and the random "
            "curves use it too."
        )
    smooth = options.covariance == "smooth"
    size = min(_FEWEST_MODES if smooth else _UNSTRUCTURED_SIZE, max(len(problem.times) - 1, 4))
    basis = choice.on(problem.times, size)
    spectrum = diagonalise(basis, problem.times)
    if not spectrum.energy.all() or (not smooth and basis.size >= len(problem.times)):
        raise ModelError(
            f"{len(problem.times)} distinct times cannot separate random curves of {basis} from "
            "each other and from the noise. Use a smaller random_basis."
        )
    return spectrum


def _frequencies(spectrum: Spectrum, q: int) -> np.ndarray:
    """Each mode's rank over q. Equally rough modes, like a sine and cosine, share the first's."""
    roughness = spectrum.roughness[:q]
    tied = np.diff(roughness, prepend=-1) < 1e-6 * roughness
    return np.maximum.accumulate(np.where(tied, 0, np.arange(q))) / q


def _template(tier: int, terms: np.ndarray, q: int, frequencies: np.ndarray | None) -> Component:
    rows = (terms[:, None] * q + np.arange(q)).ravel() if frequencies is None else terms
    component = Component(tier, rows, np.eye(len(rows)), np.eye(len(rows)), frequencies)
    return component if frequencies is None else component.with_shape(np.log([q * q / 3, 1.5]))


def _whitening(factor: RandomTerm) -> np.ndarray:
    """Make correlated columns orthonormal, which changes only the parametrisation."""
    transform = np.zeros((len(factor.columns),) * 2)
    for block in factor.blocks:
        triangle = np.linalg.qr(factor.z[:, block], mode="r") / np.sqrt(len(factor.z))
        transform[np.ix_(block, block)] = np.linalg.inv(triangle) * np.sign(np.diag(triangle))
    return transform


def _check_unstructured(design: Design, factor: RandomTerm, q: int) -> None:
    """An unstructured covariance with a slope is fitted only where it is clearly identified."""
    remedy = "use covariance='smooth'"
    sizes = [len(block) * q for block in factor.blocks]
    n_free, n_groups = sum(size * (size + 1) // 2 for size in sizes), len(factor.levels)
    if max(sizes) > MAX_UNSTRUCTURED:
        raise ModelError(
            f"The unstructured covariance of {factor.factor!r} would have dimension {max(sizes)}; "
            f"the limit is {MAX_UNSTRUCTURED}. Use a smaller random_basis, or {remedy}."
        )
    if not factor.slope_variables:
        return
    if n_groups <= n_free:
        raise ModelError(
            f"The unstructured covariance of {factor.factor!r} has {n_free} free parameters "
            f"({len(factor.columns)} terms x {q} basis functions), so it needs at least "
            f"{n_free + 1} participants; there are {n_groups}. Add participants, remove a slope, "
            f"or {remedy}.",
            code="too_few_participants",
        )
    for name in factor.slope_variables:
        lacking = design.data.covariates[name].isna().to_numpy().nonzero()[0]
        if len(lacking):
            raise ModelError(
                f"The slope variable {name!r} must be finite, but is missing for {len(lacking)} "
                f"curves ({first_few(design.data.labels(lacking))}). Remove them with "
                f"data.subset(), or {remedy}.",
                code="slope_not_finite",
            )
    basis = np.linalg.qr(design.x)[0]
    first = np.unique(factor.codes, return_index=True)[1]
    for name, slope in zip(factor.columns, factor.z.T, strict=True):
        if name == "Intercept":
            continue
        if (
            np.linalg.norm(slope - basis @ (slope @ basis))
            > 1e-6 * np.std(slope) * len(slope) ** 0.5
        ):
            raise ModelError(
                f"The random slope {name!r} of {factor.factor!r} is not one of the fixed effects "
                f"({first_few(design.columns)}). Add it to them, or {remedy}.",
                code="slope_not_fixed",
            )
        flat = np.bincount(factor.codes, slope != slope[first][factor.codes]) == 0
        if flat.any():
            raise ModelError(
                f"The random slope {name!r} must vary within every level of {factor.factor!r}, "
                f"but is constant within {flat.sum()} of {n_groups} "
                f"({first_few(factor.levels[flat])}). Remove those or the slope, or {remedy}.",
                code="slope_constant",
            )
