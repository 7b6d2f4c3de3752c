"""The profiled REML or ML criterion of a mixed model for curves, on lme4's scale."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from curvemix.numerics.batched import invert
from curvemix.numerics.mixed.elimination import Layout, Pairs, Reversal, Sweep, Tier
from curvemix.numerics.mixed.serial import SerialProducts
from curvemix.numerics.mode_blocks import from_blocks, regroup, to_blocks

# Noise below this share of the residual variance is lost in rounding, so it is held there.
_NOISE_FLOOR = 1e-7


@dataclass(frozen=True)
class Part:
    """Whole participants whose cross-products have one block form.

    Complete curves have a block per mode, with columns (mode, response). Others have one block,
    with a column per basis function and then the response.
    """

    rows: np.ndarray
    """Its curves, among those of the fit."""
    layout: Layout
    members: list[np.ndarray]
    """For each random tier, the fit's codes of this part's groups."""
    grams: np.ndarray
    """(curve, block, column, column)"""
    curve_span: slice
    serial: SerialProducts | None = None

    @classmethod
    def of(
        cls,
        rows: np.ndarray,
        tiers: list[Tier],
        grams: np.ndarray,
        curve_span: slice,
        serial: SerialProducts | None = None,
    ) -> Part:
        """Take some rows of the fit's random and fixed tiers, and add the response's tier."""
        members, own = [], []
        for tier in tiers:
            codes, groups = np.unique(tier.groups[rows], return_inverse=True)
            span = slice(0, 1) if grams.shape[1] > 1 else tier.span
            members.append(codes)
            own.append(Tier(groups, len(codes), tier.weights[rows], span))
        width = grams.shape[-1]
        own.append(replace(own[-1], weights=np.ones((len(rows), 1)), span=slice(width - 1, width)))
        span = slice(0, 1) if grams.shape[1] > 1 else curve_span
        return cls(rows, Layout(own), members[:-1], grams, span, serial)

    @cached_property
    def _gathered(self) -> Pairs:
        return self.layout.gather(self.grams)

    def sweep(self, roots: list[np.ndarray], grams: np.ndarray | None = None) -> Sweep:
        """Integrate out the random tiers; a root beyond them is for the curves' own deviations."""
        n_blocks = self.grams.shape[1]
        roots = [_pad(root, n_blocks) if n_blocks > 1 else regroup(root, 1) for root in roots]
        curve_root = roots.pop() if len(roots) > len(self.members) else None
        gathered = self._gathered if curve_root is None and grams is None else None
        grams = self.grams if grams is None else grams
        return Sweep(self.layout, grams, roots, curve_root, self.curve_span, gathered)


def _pad(blocks: np.ndarray, n_blocks: int) -> np.ndarray:
    if len(blocks) == n_blocks:
        return blocks
    return np.concatenate([blocks, np.zeros((n_blocks - len(blocks), *blocks.shape[1:]))])


def conform(blocks: np.ndarray, n_blocks: int) -> np.ndarray:
    """Bring (..., block, m, m) results of a part to the block form of a tier's covariance."""
    return blocks[..., :n_blocks, :, :] if blocks.shape[-3] > 1 else regroup(blocks, n_blocks)


@dataclass(frozen=True)
class Likelihood:
    """A model's data, ready to be evaluated at any covariance."""

    parts: list[Part]
    n_points: int
    unidentified: np.ndarray
    """Projector, in blocks, onto the fixed coefficients that are not estimated."""
    reml: bool = True

    @cached_property
    def rank(self) -> int:
        """Number of fixed coefficients."""
        n_blocks, size, _ = self.unidentified.shape
        return n_blocks * size - round(np.einsum("fii->", self.unidentified))

    @cached_property
    def total(self) -> float:
        """Sum of squared responses."""
        return float(sum(part.grams[..., -1, -1].sum() for part in self.parts))

    @property
    def n_terms(self) -> int:
        return self.parts[0].layout.tiers[-2].weights.shape[1]

    def normal_equations(self, sweeps: list[Sweep]) -> tuple[np.ndarray, np.ndarray, float]:
        """X'V^-1 X in blocks, X'V^-1 y as (p, K), and y'V^-1 y."""
        n_blocks = min(part.grams.shape[1] for part in self.parts)
        normal, rhs, total = np.zeros(()), np.zeros(()), 0.0
        for sweep in sweeps:
            xx, xy, yy = sweep.reduced()
            normal = normal + regroup(xx[0], n_blocks)
            rhs = rhs + from_blocks(xy[0, ..., 0], self.n_terms)
            total += yy.sum()
        return normal, rhs, total


class Evaluation:
    """The fit at given covariance roots and, with serial correlation, a given log time constant."""

    def __init__(
        self, likelihood: Likelihood, roots: list[np.ndarray], memory: float | None = None
    ) -> None:
        self.likelihood, self.roots, self.memory = likelihood, roots, memory
        self.sweeps, log_determinant = [], 0.0
        for part in likelihood.parts:
            grams = None
            if part.serial is not None and memory is not None:
                grams, noise_determinant = part.serial.at(memory)
                log_determinant += noise_determinant
            self.sweeps.append(part.sweep(roots, grams))
            log_determinant += self.sweeps[-1].log_determinant
        normal, rhs, total = likelihood.normal_equations(self.sweeps)
        hidden = regroup(likelihood.unidentified, len(normal))
        if hidden.any():
            seen = np.eye(hidden.shape[-1]) - hidden
            inverse, fixed_determinant = invert(seen @ normal @ seen + hidden)
            inverse = seen @ inverse @ seen
        else:
            inverse, fixed_determinant = invert(normal)
        self.inverse = inverse
        """(X'V^-1 X)^-1 in blocks."""
        self.coefficients = from_blocks(
            (inverse @ to_blocks(rhs, len(normal))[..., None])[..., 0], len(rhs)
        )
        df = likelihood.n_points - likelihood.rank * likelihood.reml
        raw = max(total - np.vdot(self.coefficients, rhs), 0.0)
        floor = _NOISE_FLOOR * likelihood.total + 1e-60
        rss = (raw**4 + floor**4) ** 0.25
        self.scale = rss / df
        """Noise variance."""
        self.noiseless = bool(raw < 10 * floor)
        self._weight = (raw / rss) ** 3 / self.scale
        self.criterion = float(
            log_determinant
            + fixed_determinant * likelihood.reml
            + df * (1 + np.log(2 * np.pi * self.scale))
        )

    def reverse(
        self, spread: float, weight: float, complete: bool = True
    ) -> list[tuple[list[Reversal], Pairs, np.ndarray | None]]:
        """Each part's backward pass, from `spread` times the fixed effects' relative covariance
        plus `weight` times the outer product of (-coefficients, 1)."""
        results = []
        for sweep in self.sweeps:
            n_blocks = sweep.grams.shape[1]
            theta = to_blocks(self.coefficients, n_blocks)[None, ..., None]
            second = spread * regroup(self.inverse, n_blocks) + weight * theta * theta.mT
            outer = second, -weight * theta, np.full((1, n_blocks, 1, 1), weight)
            results.append(sweep.reverse(outer, complete))
        return results

    @cached_property
    def _reversed(self) -> list[tuple[list[Reversal], Pairs, np.ndarray | None]]:
        return self.reverse(self.likelihood.reml, self._weight, self.memory is not None)

    @cached_property
    def gradients(self) -> list[np.ndarray]:
        """Derivative of the criterion with respect to each tier's relative covariance."""
        return [
            np.sum([conform(part[0][a].gradient, len(root)) for part in self._reversed], axis=0)
            for a, root in enumerate(self.roots)
        ]

    @cached_property
    def precisions(self) -> list[np.ndarray]:
        """Z'V^-1 Z of each group of each tier."""
        return [
            np.concatenate([conform(part[0][a].precision, len(root)) for part in self._reversed])
            for a, root in enumerate(self.roots)
        ]

    def memory_gradient(self) -> float:
        """Derivative of the criterion with respect to the log time constant."""
        serial, moments = self.likelihood.parts[0].serial, self._reversed[0][2]
        assert serial is not None and moments is not None and self.memory is not None
        return serial.slope(self.memory, moments)
