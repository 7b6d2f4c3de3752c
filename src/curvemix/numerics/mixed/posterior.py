"""The random curves given the data: predictions, their errors, and what they say of covariance."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from curvemix.numerics.batched import product
from curvemix.numerics.mixed.elimination import Layout, Pairs, Reversal
from curvemix.numerics.mixed.likelihood import Evaluation, conform
from curvemix.numerics.mode_blocks import from_blocks, regroup

Backward = list[tuple[list[Reversal], Pairs, np.ndarray | None]]


@dataclass(frozen=True)
class Posterior:
    """Best linear unbiased predictions at a fit's covariance, in `n_modes` random modes."""

    fit: Evaluation
    n_modes: int

    @cached_property
    def _means(self) -> Backward:
        return self.fit.reverse(spread=0, weight=1)

    @cached_property
    def _covariances(self) -> Backward:
        """Relative covariances of the prediction errors, counting those of the fixed effects."""
        return self.fit.reverse(spread=1, weight=0)

    @cached_property
    def _whitened_residuals(self) -> list[np.ndarray]:
        """For each part, (curve, block, column, 1) products of its columns with V^-1 residual."""
        return [
            product(sweep.grams, curves[..., -1:])
            for sweep, (_, _, curves) in zip(self.fit.sweeps, self._means, strict=True)
            if curves is not None
        ]

    def _by_curve(self, pieces: list[np.ndarray]) -> np.ndarray:
        rows = np.concatenate([part.rows for part in self.fit.likelihood.parts])
        return np.concatenate(pieces)[np.argsort(rows)]

    def scores(self) -> np.ndarray:
        """(curve, K) B'V^-1 (y - X theta): each curve's pull on the fixed effects."""
        pieces = [
            residual[:, :, part.layout.tiers[-2].span, 0].reshape(len(residual), -1)
            for part, residual in zip(
                self.fit.likelihood.parts, self._whitened_residuals, strict=True
            )
        ]
        return self._by_curve(pieces)

    def effects(self, tier: int) -> np.ndarray:
        """(group, term, mode) predictions; the tier after the factors' is the curves' own."""
        parts, pieces = self.fit.likelihood.parts, []
        if tier == len(parts[0].members):
            root = self.fit.roots[tier]
            for part, residual in zip(parts, self._whitened_residuals, strict=True):
                pull = residual[:, :, part.curve_span, 0].reshape(len(residual), -1)
                pieces.append(pull[:, : self.n_modes])
            return (self._by_curve(pieces) @ regroup(root @ root.mT, 1)[0])[:, None]
        for part, (_, moments, _) in zip(parts, self._means, strict=True):
            tiers = part.layout.tiers
            blocks = -moments[tier, len(tiers) - 1][..., 0]
            pieces.append(from_blocks(blocks, tiers[tier].weights.shape[1])[..., : self.n_modes])
        codes = np.concatenate([part.members[tier] for part in parts])
        return np.concatenate(pieces)[np.argsort(codes)]

    def second_moment(self, tier: int) -> np.ndarray:
        """Mean over groups of E[u u' | data]: one EM step towards an unstructured covariance."""
        effects = self.effects(tier)
        effects = effects.reshape(len(effects), -1)
        root = self.fit.roots[tier]
        prior = root @ root.mT
        learned = np.zeros(())
        for reversals, _, _ in self._covariances:
            gradient = reversals[tier].gradient
            gradient = conform(gradient, self.n_modes) if len(gradient) > 1 else gradient
            learned = learned + regroup(gradient, 1)[0]
        prior = regroup(prior, 1)[0]
        remaining = prior - prior @ learned @ prior / len(effects)
        return effects.T @ effects / len(effects) + self.fit.scale * remaining

    def variance(
        self, codes: list[np.ndarray], weights: list[np.ndarray], rows: np.ndarray
    ) -> np.ndarray:
        """(query, time) error variance of sums of predicted curves.

        `codes` has each query's group in each factor, and `weights` its terms in each factor and
        then in the fixed effects. `rows` is the (time, column) joint basis.
        """
        variance = np.zeros((len(weights[0]), rows.shape[-2]))
        for part, (_, moments, _) in zip(self.fit.likelihood.parts, self._covariances, strict=True):
            mine = np.isin(codes[-1], part.members[-1])
            if not mine.any():
                continue
            tiers = list(part.layout.tiers)
            for a, tier in enumerate(tiers):
                groups, terms = np.zeros(mine.sum(), np.intp), np.zeros((mine.sum(), 1))
                if a < len(codes):
                    groups = np.searchsorted(part.members[a], codes[a][mine])
                    groups = np.minimum(groups, tier.n_groups - 1)
                if a < len(weights):
                    terms = weights[a][mine]
                tiers[a] = replace(tier, groups=groups, weights=terms)
            covariance = Layout(tiers).scatter(moments, part.grams.shape[-1])[..., :-1, :-1]
            if covariance.shape[1] > 1:
                variance[mine] = covariance[..., 0, 0] @ rows.T**2
            else:
                variance[mine] = np.einsum("ntu,tu->nt", rows @ covariance[:, 0], rows)
        return self.fit.scale * np.maximum(variance, 0)
