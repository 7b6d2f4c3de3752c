"""The cross-products of whole participants, and each curve's own deviation integrated out.

Complete curves all have the same diagonal B'B, so their likelihood splits by mode, and a curve's
deviation only rescales sums that are taken once. Other curves need a matrix each.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from curvemix.linalg.batched import stack_innermost
from curvemix.linalg.mode_blocks import regroup
from curvemix.regression.mixed.elimination import Layout, Pairs, Removal, Reversal, Tier
from curvemix.regression.mixed.serial import SerialProducts


@dataclass(frozen=True)
class Reduction:
    """Cross-products between tiers, after whitening for all that happens within a curve."""

    pairs: Pairs
    log_determinant: float
    reverse: Callable[[Pairs], Reversal]
    """From the moments between tiers, what is learned about the curves' own covariance."""
    whiten: Callable[[np.ndarray, bool], np.ndarray]
    """From (curve, column) fitted coefficients, each curve's B'V^-1 (y - B fitted). The flag
    says to use the last right-hand side as y, not the sum of them."""


@dataclass(frozen=True)
class Part(ABC):
    """Some of a fit's curves, with all the others of their participants."""

    rows: np.ndarray
    """Its curves, among those of the fit."""
    tiers: list[Tier]
    """The factors' and the fixed effects', for these rows and with the fit's group codes."""

    @property
    @abstractmethod
    def n_blocks(self) -> int: ...

    @property
    @abstractmethod
    def total(self) -> float:
        """Sum of squared responses."""

    @abstractmethod
    def _span(self, tier: Tier | None) -> slice:
        """The columns of a tier, or of the response."""

    @abstractmethod
    def _take(self, own: np.ndarray) -> Part: ...

    @abstractmethod
    def conform(self, root: np.ndarray) -> np.ndarray:
        """A tier's covariance factor in this part's block form."""

    @abstractmethod
    def reduce(self, root: np.ndarray | None = None, memory: float | None = None) -> Reduction:
        """Allow for a deviation with this covariance factor, or for serial correlation."""

    def take(self, own: np.ndarray, copy: np.ndarray) -> Part:
        """Some of its curves; those with different `copy` numbers share no random curve."""
        tiers = [tier.take(own) for tier in self.tiers]
        tiers[:-1] = [replace(t, groups=t.groups + copy * t.n_groups) for t in tiers[:-1]]
        return replace(self._take(own), rows=self.rows[own], tiers=tiers)

    @cached_property
    def _recoded(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [np.unique(tier.groups, return_inverse=True) for tier in self.tiers]

    @property
    def members(self) -> list[np.ndarray]:
        """For each factor, the fit's codes of this part's groups."""
        return [codes for codes, _ in self._recoded[:-1]]

    @cached_property
    def layout(self) -> Layout:
        own = [
            replace(tier, groups=groups, n_groups=len(codes), span=self._span(tier))
            for tier, (codes, groups) in zip(self.tiers, self._recoded, strict=True)
        ]
        response = replace(
            own[-1], weights=np.ones((len(self.rows), 1)), span=self._span(None), more=()
        )
        return Layout([*own, response])


@dataclass(frozen=True)
class CompletePart(Part):
    """Curves that are observed at every time."""

    energy: np.ndarray
    """(mode,) diagonal of B'B."""
    products: np.ndarray
    """(curve, mode) B'y"""
    squares: np.ndarray
    """(curve,) y'y"""

    @property
    def n_blocks(self) -> int:
        return len(self.energy)

    @property
    def total(self) -> float:
        return float(self.squares.sum())

    def _span(self, tier: Tier | None) -> slice:
        return slice(1, 2) if tier is None else slice(0, 1)

    def _take(self, own: np.ndarray) -> Part:
        return replace(self, products=self.products[own], squares=self.squares[own])

    def conform(self, root: np.ndarray) -> np.ndarray:
        unused = np.zeros((self.n_blocks - len(root), *root.shape[1:]))
        return stack_innermost(np.concatenate([root, unused]))

    @cached_property
    def _pairs(self) -> Pairs:
        """The response's own entry holds, for each mode, the squares that lie in that mode."""
        ones, products = np.ones((len(self.rows), 1, 1, 1)), self.products[..., None, None]
        pairs = self.layout.gather(lambda a, b: products if b.start > a.start else ones)
        last = len(self.tiers)
        for a, b in pairs:
            if b < last:
                pairs[a, b] = stack_innermost(pairs[a, b] * self.energy[:, None, None])
        squares = np.einsum("nk,nk->k", self.products, self.products)
        squares /= np.where(self.energy > 0, self.energy, np.inf)
        pairs[last, last] = squares[None, :, None, None]
        return pairs

    def reduce(self, root: np.ndarray | None = None, memory: float | None = None) -> Reduction:
        variance = 0 if root is None else self.conform(root)[:, 0, 0] ** 2
        kept, n, last = 1 / (1 + self.energy * variance), len(self.rows), len(self.tiers)
        pairs = {key: pair * kept[:, None, None] for key, pair in self._pairs.items()}
        pairs[last, last][0, 0] += self.total - self._pairs[last, last].sum()

        def reverse(moments: Pairs) -> Reversal:
            explained = np.zeros(self.n_blocks)
            for (a, b), pair in self._pairs.items():
                explained += (1 + (a != b)) * np.einsum("gkij,gkij->k", pair, moments[a, b])
            precision = self.energy * kept
            fields = np.array([precision, precision * kept * explained / n])[:, None, :, None, None]
            return Reversal(fields[0], fields[1], np.array([n]))

        def whiten(fitted: np.ndarray, last_side: bool) -> np.ndarray:
            pulls = fitted * self.energy
            return np.multiply(np.subtract(self.products, pulls, out=pulls), kept, out=pulls)

        return Reduction(pairs, -n * float(np.log(kept).sum()), reverse, whiten)


@dataclass(frozen=True)
class GeneralPart(Part):
    """Curves at any times."""

    grams: np.ndarray
    """(curve, 1, column, column) cross-products of the basis and then the response."""
    curve_span: slice
    """The columns of a curve's own deviation."""
    serial: SerialProducts | None = None

    @property
    def n_blocks(self) -> int:
        return 1

    @property
    def total(self) -> float:
        return float(self.grams[..., -1, -1].sum())

    def _span(self, tier: Tier | None) -> slice:
        width = self.grams.shape[-1]
        return slice(width - 1, width) if tier is None else tier.span

    def _take(self, own: np.ndarray) -> Part:
        return replace(self, grams=self.grams[own], serial=self.serial and self.serial.take(own))

    def conform(self, root: np.ndarray) -> np.ndarray:
        return regroup(root, 1)

    def _gather(self, grams: np.ndarray) -> Pairs:
        return self.layout.gather(lambda a, b: grams[:, :, a, b])

    @cached_property
    def _pairs(self) -> Pairs:
        return self._gather(self.grams)

    def reduce(self, root: np.ndarray | None = None, memory: float | None = None) -> Reduction:
        grams, log_determinant = self.grams, 0.0
        if self.serial is not None and memory is not None:
            grams, log_determinant = self.serial.at(memory)
        rows = grams[:, :, self.curve_span]
        if root is not None:
            removal = Removal.of(rows[..., self.curve_span], self.conform(root))
            taken = rows.mT @ (removal.spread @ rows)
            grams = np.subtract(grams, taken, out=taken)
            log_determinant += removal.log_determinant

        def reverse(moments: Pairs) -> Reversal:
            return removal.reverse(rows @ self.layout.scatter(moments) @ rows.mT)

        def whiten(fitted: np.ndarray, last_side: bool) -> np.ndarray:
            return grams[:, 0, :-1, -1] - (grams[:, 0, :-1, :-1] @ fitted[..., None])[..., 0]

        pairs = self._pairs if grams is self.grams else self._gather(grams)
        return Reduction(pairs, log_determinant, reverse, whiten)
