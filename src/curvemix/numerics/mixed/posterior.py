"""The random curves given the data: predictions, their errors, and what they say of covariance."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from curvemix.numerics.mixed.elimination import Layout, Pairs, Reversal, Tier
from curvemix.numerics.mixed.likelihood import Evaluation
from curvemix.numerics.mode_blocks import from_blocks, regroup

_CHUNK_CELLS = 2**22


@dataclass(frozen=True)
class Posterior:
    """Best linear unbiased predictions at a fit's covariance."""

    fit: Evaluation
    span: slice
    """The random modes among the columns of the joint basis."""
    given: np.ndarray | None = None
    """Fixed coefficients on which to condition the predictions, in place of the fit's."""

    @property
    def n_modes(self) -> int:
        return self.span.stop - self.span.start

    @cached_property
    def _factor_effects(self) -> list[np.ndarray]:
        parts, backward = self.fit.likelihood.parts, self.fit.reverse(0, 1, at=self.given)
        effects = []
        for a, tier in enumerate(parts[0].tiers[:-1]):
            n_terms = tier.weights.shape[1]
            own = np.empty((tier.n_groups, n_terms, self.n_modes))
            for part, (_, moments) in zip(parts, backward, strict=True):
                blocks = -moments[a, len(part.tiers)][..., 0]
                own[part.members[a]] = from_blocks(blocks, n_terms)[..., : self.n_modes]
            effects.append(own)
        return effects

    @cached_property
    def _covariances(self) -> list[tuple[list[Reversal], Pairs]]:
        """Relative covariances of the prediction errors, counting those of the fixed effects."""
        return self.fit.reverse(spread=1, weight=0)

    @cached_property
    def pulls(self) -> np.ndarray:
        """(curve, column) B'V^-1 (y - X theta), for the joint basis B."""
        parts = self.fit.likelihood.parts
        theta = self.fit.coefficients if self.given is None else self.given
        width = max(theta.shape[1], self.span.stop)
        pulls = np.empty((sum(len(part.rows) for part in parts), width))
        for part, reduction in zip(parts, self.fit.reductions, strict=True):
            fitted = np.zeros((len(part.rows), width))
            fitted[:, : theta.shape[1]] = part.tiers[-1].weights @ theta
            for tier, effects in zip(part.tiers, self._factor_effects, strict=False):
                fitted[:, self.span] += np.einsum("na,nak->nk", tier.weights, effects[tier.groups])
            pulls[part.rows] = reduction.whiten(fitted)
        return pulls

    def effects(self, tier: int) -> np.ndarray:
        """(group, term, mode) predictions; the tier after the factors' is the curves' own."""
        if tier < len(self._factor_effects):
            return self._factor_effects[tier]
        root = self.fit.roots[tier]
        return (self.pulls[:, self.span] @ regroup(root @ root.mT, 1)[0])[:, None]

    def second_moment(self, tier: int) -> np.ndarray:
        """Mean over groups of E[u u' | data]: one EM step towards an unstructured covariance."""
        effects = self.effects(tier)
        effects = effects.reshape(len(effects), -1)
        root = self.fit.roots[tier]
        prior = regroup(root @ root.mT, 1)[0]
        gradients = (reversals[tier].gradient for reversals, _ in self._covariances)
        learned = np.sum([regroup(each[: self.n_modes], 1)[0] for each in gradients], axis=0)
        remaining = prior - prior @ learned @ prior / len(effects)
        return effects.T @ effects / len(effects) + self.fit.scale * remaining

    def variance(
        self, codes: list[np.ndarray], weights: list[np.ndarray], rows: np.ndarray
    ) -> np.ndarray:
        """(query, time) error variance of sums of predicted curves, each within one participant.

        `codes` has each query's group in each factor, and `weights` its terms in each factor and
        then in the fixed effects. `rows` is the (time, column) joint basis.
        """
        variance = np.zeros((len(weights[0]), len(rows)))
        for position, part in enumerate(self.fit.likelihood.parts):
            moments = self._covariances[position][1]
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
            covariance = Layout(tiers).scatter(moments)[..., :-1, :-1]
            if part.n_blocks > 1:
                variance[mine] = covariance[..., 0, 0] @ rows.T**2
                if len(self.fit.inverse) == 1:
                    variance[mine] += self._across_modes(position, tiers, rows)
            else:
                variance[mine] = np.einsum("ntu,tu->nt", rows @ covariance[:, 0], rows)
        return self.fit.scale * np.maximum(variance, 0)

    def _across_modes(self, position: int, queries: list[Tier], rows: np.ndarray) -> np.ndarray:
        """What a complete part's blocks miss: others' gaps tie the fixed modes together."""
        x = len(queries) - 2
        p, size = self.fit.coefficients.shape
        unit = np.broadcast_to(np.eye(p), (1, size, p, p))
        outer = [unit, np.zeros((1, size, p, 1)), np.zeros((1, size, 1, 1))]
        # With a unit covariance, the moments are the predictions' derivatives in the fixed effects.
        moments = self.fit.sweeps[position].reverse(outer, complete=True)[1]
        through = np.sum(
            [
                np.einsum("na,nkab->nbk", tier.weights, moments[a, x][tier.groups])
                for a, tier in enumerate(queries[:-1])
            ],
            axis=0,
        )
        ties = self.fit.inverse[0].reshape(p, size, p, size) * (1 - np.eye(size))[:, None]
        step, pieces = max(1, _CHUNK_CELLS // (size * max(p * size, len(rows)))), []
        for chunk in np.split(through, np.arange(step, len(through), step)):
            covariance = np.einsum("nak,akbl,nbl->nkl", chunk, ties, chunk, optimize=True)
            pieces.append(np.einsum("ntk,tk->nt", rows @ covariance, rows))
        return np.concatenate(pieces)
