"""The random part of a model: its tiers, its basis, and the checks that it must pass."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from curvemix.errors import ModelError, OptionError, first_few
from curvemix.linalg import chunks
from curvemix.linalg.bases import Basis, Subspace
from curvemix.linalg.basis_choices import BasisChoice, PrincipalComponents, PSpline
from curvemix.linalg.regressors import Regressors
from curvemix.linalg.spectrum import Spectrum, diagonalise
from curvemix.regression.mixed.covariance import Component
from curvemix.regression.mixed.elimination import Tier
from curvemix.regression.mixed.gaps import local_splines
from curvemix.regression.problem import Problem
from curvemix.terms import Design, RandomTerm

# A size limit: this many rows have over 1,000 parameters.
MAX_UNSTRUCTURED = 48
# Splines of a `random_basis` whose size is left open, for each kind of covariance.
_UNSTRUCTURED_SIZE, _SMOOTH_SIZE = 4, 15
# Gappy curves x modes cubed, beyond which filling the gaps is quicker than a matrix for each curve.
_DIRECT_WORK = 3e6
# Curves that fill less of their grid than this are irregular: filling them would be slow.
_SPARSE = 0.2
# A binary or count curve says less about its own shape, and the Laplace approximation needs more.
_FAMILY_MODES = 8
# Coefficients of a crossed factor that are solved together.
MAX_CROSSED = 4000


@dataclass(frozen=True)
class RandomOptions:
    """What the user asked of the random part."""

    basis: BasisChoice | None = None
    covariance: str = "smooth"
    residual: str = "smooth"
    reml: bool = True

    def same_time(self, design: Design, gaussian: bool) -> bool:
        """Whether a predictor is a curve, so that the fit is weighted within each time only."""
        return bool(design.channels) and gaussian and self.covariance == "smooth"


@dataclass(frozen=True)
class Structure:
    """The random curves of a model, in modes with a mean square of 1."""

    options: RandomOptions
    factors: tuple[RandomTerm, ...]
    """The nested ones, innermost first; then those that cross them."""
    n_nested: int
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

    n_channels: int
    """One more than the functional predictors; each has its own copy of `joint`."""
    products: tuple[np.ndarray, ...]
    """Mean cross-products of each factor's standardised columns."""
    filled: bool = False
    """Whether the likelihood is that of the curves with their gaps filled."""
    refitted: bool = False
    """Whether a family's curve predictors get their coefficients from each time alone."""

    @property
    def crossed(self) -> bool:
        return self.n_nested < len(self.factors)

    @property
    def outermost(self) -> list[int]:
        """The factors that lie within no other, whose levels are the sampled units."""
        return [
            tier
            for tier, inner in enumerate(self.factors)
            if not any(_within(inner, outer) for outer in self.factors if outer is not inner)
        ]

    def inside(self, tier: int) -> list[int]:
        """A factor, and those that lie within it."""
        return [a for a, inner in enumerate(self.factors) if _within(inner, self.factors[tier])]

    def by_channel(self, curves: np.ndarray) -> dict[int, np.ndarray]:
        """Split (curve, column) coefficients into each channel's."""
        return dict(enumerate(np.split(curves, self.n_channels, axis=1)))

    def tiers_for(
        self, codes: list[np.ndarray], terms: list[Regressors], x: Regressors
    ) -> list[Tier]:
        """The tiers of other curves, in which a code of -1 has no random curve."""
        tiers = []
        for tier, own, z in zip(self.tiers, codes, terms, strict=False):
            z = replace(z, scalars=z.scalars * (own >= 0)[:, None])
            crossed = tier.places is not None
            tiers.append(
                _tier(np.maximum(own, 0), tier.n_levels, z, self.span, self.joint, crossed)
            )
        return [*tiers, _tier(0 * codes[0], 1, x, self.tiers[-1].span, self.joint)]

    @property
    def reported_basis(self) -> tuple[Basis, np.ndarray]:
        """The basis in which users see covariances, and the map from modes to its coefficients."""
        if self.span.start:
            return self.modes.parent, self.modes.matrix
        name = f"the basis' {self.modes.size} smoothest orthonormal functions"
        return replace(self.modes, name=name), np.eye(self.modes.size)


def build_structure(problem: Problem, options: RandomOptions, may_fill: bool = False) -> Structure:
    """Order the factors, choose the random modes, and refuse what the data cannot support."""
    design, fixed = problem.design, problem.spectrum
    factors, n_nested = _ordered(design, options)
    plain = problem.family.gaussian and not design.channels
    own_basis = options.basis is not None or options.covariance == "unstructured"
    separable = problem.complete & (plain and not own_basis and options.residual != "ar1")
    if n_nested < len(factors):
        separable = separable & separable.all()
    elif factors:
        outer = factors[-1].codes
        separable = (np.bincount(outer, ~separable) == 0)[outer]
    # Cells of time are as independent as the modes of complete curves.
    separable = separable | options.same_time(design, problem.family.gaussian)
    size = fixed.modes.size
    filled = bool(
        may_fill
        and plain
        and not own_basis
        and options.residual == "smooth"
        and np.count_nonzero(~separable) * float(size) ** 3 > _DIRECT_WORK
        and design.counts.mean() > _SPARSE * len(problem.times)
        and local_splines(fixed.modes.parent, problem.times) is not None
    )
    separable = separable | filled
    if own_basis:
        spectrum = _own_spectrum(problem, options)
        q = spectrum.modes.size
        joint, span = fixed.modes.beside(spectrum.modes), slice(size, size + q)
    else:
        q = fixed.n_resolved if problem.family.gaussian else min(fixed.n_resolved, _FAMILY_MODES)
        spectrum, joint, span = fixed, fixed.modes, slice(0, q)
    if options.covariance == "unstructured":
        for factor in factors:
            _check_unstructured(design, factor, q)

    for factor in factors[n_nested:]:
        together = len(factor.levels) * len(factor.columns) * (1 if separable.all() else q)
        if together > MAX_CROSSED:
            raise ModelError(
                f"The crossed factor {factor.factor!r} has {together} coefficients to solve "
                f"together; the limit is {MAX_CROSSED}. Use a smaller random_basis, or fewer "
                "slopes or levels."
            )

    roots = [_column_roots(design, factor) for factor in factors]
    transforms = tuple(map(_whitening, factors, roots))
    products = tuple((root @ t).T @ (root @ t) for root, t in zip(roots, transforms, strict=True))
    tiers = []
    for position, (factor, transform) in enumerate(zip(factors, transforms, strict=True)):
        z = Regressors.of(factor.z, design.channel_of(factor), transform)
        tiers.append(_tier(factor.codes, len(factor.levels), z, span, joint, position >= n_nested))
    everyone = np.zeros(len(design.rows), np.intp)
    tiers.append(_tier(everyone, 1, problem.columns.regressors, slice(0, size), joint))
    blocks = [factor.blocks for factor in factors] + [((0,),)] * (options.residual == "smooth")
    frequencies = _frequencies(spectrum, q) if options.covariance == "smooth" else None
    templates = tuple(
        _template(tier, np.array(terms), q, frequencies)
        for tier, own in enumerate(blocks)
        for terms in own
    )
    modes = spectrum.modes.leading(q)
    curves = bool(factors and design.channel_of().any())
    refitted = curves and not problem.family.gaussian and options.covariance == "smooth"
    return Structure(
        *(options, factors, n_nested, transforms, modes, joint, tiers, span, separable, templates),
        *(~design.constant, 1 + len(design.channels), products, filled, refitted),
    )


def _tier(
    codes: np.ndarray, count: int, x: Regressors, span: slice, joint: Basis, crossed: bool = False
) -> Tier:
    weights = x.pieces[0] if 0 in x.pieces else np.zeros(x.scalars.shape)
    more = tuple(
        (slice(span.start + c * joint.size, span.stop + c * joint.size), piece)
        for c, piece in x.pieces.items()
        if c
    )
    if crossed:
        return Tier(np.zeros_like(codes), 1, weights, span, more, codes, count)
    return Tier(codes, count, weights, span, more)


def _within(inner: RandomTerm, outer: RandomTerm) -> bool:
    parent = np.zeros(len(inner.levels), np.intp)
    parent[inner.codes] = outer.codes
    return bool((parent[inner.codes] == outer.codes).all())


def _ordered(design: Design, options: RandomOptions) -> tuple[tuple[RandomTerm, ...], int]:
    """The largest factor and those around it, which are eliminated by group; then the others."""
    nested: list[RandomTerm] = []
    crossed: list[RandomTerm] = []
    for factor in sorted(design.random, key=lambda factor: -len(factor.levels)):
        (crossed if nested and not _within(nested[-1], factor) else nested).append(factor)
    factors = (*nested, *crossed)
    for one, other in combinations(factors, 2):
        if len(one.levels) == len(other.levels) and _within(one, other):
            raise ModelError(
                f"{one.factor!r} and {other.factor!r} group the curves in the same way, so their "
                "random curves cannot be told apart. Keep one of them."
            )
    if factors and options.residual == "smooth" and len(factors[0].levels) == len(design.rows):
        raise ModelError(
            f"Every level of {factors[0].factor!r} has one curve, and residual='smooth' already "
            "gives each curve its own random curve. Remove that term, or use residual='white'.",
            code="one_curve_per_group",
        )
    return factors, len(nested)


def _own_spectrum(problem: Problem, options: RandomOptions) -> Spectrum:
    choice = options.basis or PSpline()
    if isinstance(choice, PrincipalComponents):
        raise OptionError(
            "random_basis cannot be PrincipalComponents. Give that as basis, and the random "
            "curves use it too."
        )
    smooth = options.covariance == "smooth"
    size = min(_SMOOTH_SIZE if smooth else _UNSTRUCTURED_SIZE, max(len(problem.times) - 1, 4))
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


def _column_roots(design: Design, factor: RandomTerm) -> np.ndarray:
    """R, where R'R is the mean cross-product of a factor's columns."""
    channel = design.channel_of(factor)
    if not channel.any():
        return np.linalg.qr(factor.z, mode="r") / np.sqrt(len(factor.z))
    z = Regressors(factor.z, channel, np.eye(len(channel)))
    points = chunks.each(lambda pair: pair[0], design.points())
    products = z.information(points, None).sum(axis=(0, 1))
    size = np.sqrt(np.diag(products))
    if np.linalg.eigvalsh(products / np.maximum(np.outer(size, size), 1e-300))[0] < 1e-13:
        raise ModelError(
            f"The random terms of {factor.factor!r} ({first_few(factor.columns)}) are aliased over "
            "the whole domain. Remove a functional predictor that is constant.",
            code="aliased_terms",
        )
    return np.linalg.cholesky(products / design.counts.sum()).T


def _whitening(factor: RandomTerm, root: np.ndarray) -> np.ndarray:
    """Make correlated columns orthonormal, which changes only the parametrisation."""
    transform = np.zeros((len(factor.columns),) * 2)
    for block in factor.blocks:
        triangle = np.linalg.qr(root[:, block], mode="r")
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
    if factor.columns == ("Intercept",):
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
    first = np.unique(factor.codes, return_index=True)[1]
    for name, slope, channel in zip(
        factor.columns, factor.z.T, design.channel_of(factor), strict=True
    ):
        basis = np.linalg.qr(design.x[:, design.channel_of() == channel])[0]
        if name == "Intercept":
            continue
        if (
            np.linalg.norm(slope - basis @ (slope @ basis))
            > 1e-6 * (np.std(slope) or 1) * len(slope) ** 0.5
        ):
            raise ModelError(
                f"The random slope {name!r} of {factor.factor!r} is not one of the fixed effects "
                f"({first_few(design.columns)}). Add it to them, or {remedy}.",
                code="slope_not_fixed",
            )
        flat = np.bincount(factor.codes, slope != slope[first][factor.codes]) == 0
        if flat.any() and not channel:
            raise ModelError(
                f"The random slope {name!r} must vary within every level of {factor.factor!r}, "
                f"but is constant within {flat.sum()} of {n_groups} "
                f"({first_few(factor.levels[flat])}). Remove those or the slope, or {remedy}.",
                code="slope_constant",
            )
