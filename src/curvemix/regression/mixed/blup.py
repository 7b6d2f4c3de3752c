"""The random curves given the data: predictions, their errors, and what they say of covariance."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from curvemix.linalg.batched import summing_matrix
from curvemix.linalg.chunks import WORK_CELLS
from curvemix.linalg.mode_blocks import from_blocks, regroup, to_blocks
from curvemix.regression.mixed.covariance import Component
from curvemix.regression.mixed.covariance_error import error_moments
from curvemix.regression.mixed.elimination import Layout, Pairs, Reversal, Tier
from curvemix.regression.mixed.reml import Evaluation
from curvemix.regression.mixed.streaming import OnDemand


class PartErrors(NamedTuple):
    """The errors of the predictions for some participants."""

    members: list[np.ndarray]
    tiers: list[Tier]
    n_blocks: int
    moments: Pairs
    """Their covariances between tiers, over the noise variance."""
    through: list[np.ndarray] | None
    """Each factor's derivatives in the fixed effects, where others' gaps tie the modes together."""


@dataclass(frozen=True)
class Posterior:
    """Best linear unbiased predictions at a fit's covariance."""

    fit: Evaluation
    span: slice
    """The random modes among the columns of the joint basis."""
    given: np.ndarray | None = None
    """Fixed coefficients on which to condition the predictions, in place of the fit's."""
    adjusted: bool = False
    """Where the likelihood has a shifted response, whether to use that and not the plain one."""
    estimated: Sequence[Component] = ()
    """The components whose estimation counts in the errors."""
    saved_errors: Sequence[PartErrors] = ()
    """The `errors`, for a fit that was loaded from a file."""

    @property
    def n_modes(self) -> int:
        return self.span.stop - self.span.start

    @cached_property
    def _factor_effects(self) -> list[np.ndarray]:
        sides = (0.0 if self.adjusted else 1.0, 1.0)
        parts, backward = (
            self.fit.likelihood.parts,
            self.fit.reverse(0, 1, at=self.given, sides=sides),
        )
        effects = []
        for a, tier in enumerate(parts[0].tiers[:-1]):
            n_terms = tier.n_terms
            own = np.empty((tier.n_groups, n_terms, self.n_modes))
            for part, (_, moments) in zip(parts, backward, strict=True):
                blocks = -moments[a, len(part.tiers)][..., -1]
                own[part.members[a]] = from_blocks(blocks, n_terms)[..., : self.n_modes]
            effects.append(own.reshape(tier.n_levels, -1, self.n_modes))
        return effects

    @cached_property
    def _covariances(self) -> Sequence[tuple[list[Reversal], Pairs]]:
        """Relative covariances of the prediction errors, counting those of the fixed effects."""
        return self.fit.reverse(spread=1, weight=0)

    @property
    def _width(self) -> int:
        return self.fit.likelihood.width

    def _add_fixed_part(self, tier: Tier, fitted: np.ndarray) -> np.ndarray:
        theta = self.fit.coefficients if self.given is None else self.given
        for span, weights in tier.pieces:
            fitted[:, span] += weights @ theta
        return fitted

    def random_part(
        self, tiers: list[Tier], own_curves: bool = False, without: Collection[int] = ()
    ) -> np.ndarray:
        """(curve, column) sums of the predicted random curves of the rows of `tiers`.

        Curves' own deviations can be added only when the rows are the fitted curves.
        """
        fitted = np.zeros((len(tiers[-1].groups), self._width))
        for a, (tier, effects) in enumerate(zip(tiers, self._factor_effects, strict=False)):
            for span, weights in () if a in without else tier.pieces:
                spread = summing_matrix(tier.codes, len(effects), weights).T
                fitted[:, span] += spread @ effects.reshape(-1, self.n_modes)
        if own_curves and len(self.fit.roots) == len(tiers):
            fitted[:, self.span] += self.effects(len(tiers) - 1)[:, 0]
        return fitted

    def fitted(self, own_curves: bool) -> np.ndarray:
        """(curve, column) fixed plus random curves, for a likelihood with one part."""
        tiers = self.fit.likelihood.parts[0].tiers
        return self._add_fixed_part(tiers[-1], self.random_part(tiers, own_curves))

    def _whitened(self, kept: Collection[int] = ()) -> np.ndarray:
        parts = self.fit.likelihood.parts
        pieces = [
            reduction.whiten(
                self._add_fixed_part(part.tiers[-1], self.random_part(part.tiers, without=kept)),
                self.adjusted,
            )
            for part, reduction in zip(parts, self.fit.reductions, strict=True)
        ]
        if len(parts) == 1:
            return pieces[0]
        pulls = np.empty((sum(map(len, pieces)), self._width))
        for part, piece in zip(parts, pieces, strict=True):
            pulls[part.rows] = piece
        return pulls

    @cached_property
    def pulls(self) -> np.ndarray:
        """(curve, column) B'V^-1 (y - X theta), for the joint basis B."""
        return self._whitened()

    def influence(self, kept: Collection[int] = ()) -> np.ndarray:
        """(curve, p, K) effect of each curve's residual on the fixed coefficients; for one part.

        The predicted random curves are taken out of the residual, except the `kept` factors'.
        """
        (part,), moments = self.fit.likelihood.parts, self._covariances[0][1]
        pulls, x = self._whitened(kept), len(part.tiers) - 1
        p, size = self.fit.coefficients.shape
        total = np.zeros((len(pulls), part.n_blocks, p * size // part.n_blocks))
        for a, tier in enumerate(part.tiers):
            blocks = moments[a, x].reshape(
                tier.n_groups, part.n_blocks, tier.n_places, -1, total.shape[2]
            )
            blocks = blocks.swapaxes(1, 2).reshape(tier.n_levels, part.n_blocks, -1, total.shape[2])
            for span, weights in tier.pieces:
                own = (
                    weights[:, :, None]
                    * pulls[:, None, span if part.n_blocks == 1 else slice(None)]
                )
                own = to_blocks(own, part.n_blocks)
                if len(blocks) == 1:
                    total += (own.swapaxes(0, 1) @ blocks[0]).swapaxes(0, 1)
                else:
                    total += np.einsum("nfi,nfij->nfj", own, blocks[tier.codes])
        return from_blocks(total, p)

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
        counts = np.ones(len(effects))
        if self.fit.likelihood.emphasis is not None:
            counts = self._covariances[0][0][tier].counts
        remaining = prior - prior @ learned @ prior / counts.sum()
        return (effects.T * counts) @ effects / counts.sum() + self.fit.scale * remaining

    @property
    def errors(self) -> Sequence[PartErrors]:
        return self.saved_errors or OnDemand(self._part_errors, len(self.fit.likelihood.parts))

    @cached_property
    def _error_moments(self) -> Sequence[Pairs]:
        return error_moments(self.fit, self.estimated)

    def _part_errors(self, position: int) -> PartErrors:
        part, through = self.fit.likelihood.parts[position], None
        if part.n_blocks > 1 and len(self.fit.inverse) == 1:
            x, (p, size) = len(part.members), self.fit.coefficients.shape
            unit = np.broadcast_to(np.eye(p), (1, size, p, p))
            outer = [unit, np.zeros((1, size, p, 1)), np.zeros((1, size, 1, 1))]
            # With a unit covariance, the moments are the predictions' derivatives.
            moments = self.fit.sweeps[position].reverse(outer, complete=True)[1]
            through = [moments[a, x] for a in range(x + 1)]
        moments = (
            self._error_moments[position] if self.estimated else self._covariances[position][1]
        )
        return PartErrors(part.members, part.layout.tiers, part.n_blocks, moments, through)

    def variance(self, queries: list[Tier], rows: np.ndarray) -> np.ndarray:
        """(query, time, channel, channel) error covariance of sums of predicted curves.

        `queries` has the factors' and the fixed tier, with the fit's codes. A query lies within one
        participant. `rows` is the (time, column) joint basis.
        """
        size = rows.shape[1]
        n_channels = self._width // size
        variance = np.zeros((len(queries[0].groups), len(rows), n_channels, n_channels))
        for part in self.errors:
            mine = np.flatnonzero(np.isin(queries[-2].groups, part.members[-1]))
            if not len(mine):
                continue
            tiers = []
            for a, (query, tier) in enumerate(zip(queries, part.tiers, strict=False)):
                query = query.take(mine)
                groups = query.groups
                if a < len(part.members):
                    groups = np.minimum(np.searchsorted(part.members[a], groups), tier.n_groups - 1)
                tiers.append(replace(query, groups=groups, n_groups=tier.n_groups, span=tier.span))
            response = part.tiers[-1]
            tiers.append(replace(response, groups=0 * mine, weights=np.zeros((len(mine), 1))))
            covariance = Layout(tiers).scatter(part.moments)
            if part.n_blocks > 1:
                variance[mine, :, 0, 0] = covariance[..., 0, 0] @ rows.T**2
                if part.through is not None:
                    variance[mine, :, 0, 0] += self._across_modes(part.through, tiers, rows)
                continue
            for c, d in np.ndindex(n_channels, n_channels):
                block = covariance[:, 0, c * size : (c + 1) * size, d * size : (d + 1) * size]
                variance[mine, :, c, d] = np.einsum("ntu,tu->nt", rows @ block, rows)
        return self.fit.scale * variance

    def _across_modes(
        self, derivatives: list[np.ndarray], queries: list[Tier], rows: np.ndarray
    ) -> np.ndarray:
        """What a complete part's blocks miss: others' gaps tie the fixed modes together."""
        p, size = self.fit.coefficients.shape
        through = np.sum(
            [
                np.einsum("na,nkab->nbk", tier.weights, own[tier.groups])
                for own, tier in zip(derivatives, queries[:-1], strict=True)
            ],
            axis=0,
        )
        ties = self.fit.inverse[0].reshape(p, size, p, size) * (1 - np.eye(size))[:, None]
        step, pieces = max(1, WORK_CELLS // (size * max(p * size, len(rows)))), []
        for chunk in np.split(through, np.arange(step, len(through), step)):
            covariance = np.einsum("nak,akbl,nbl->nkl", chunk, ties, chunk, optimize=True)
            pieces.append(np.einsum("ntk,tk->nt", rows @ covariance, rows))
        return np.concatenate(pieces)
