"""What estimating the covariance adds to the errors of predictions.

A variance that is estimated near zero would give errors near zero. So they are computed where the
adjusted likelihood is largest (Li and Lahiri 2010), which is never there. Predictions also move
with the covariance parameters, and gain the variance of those moves (Kackar and Harville 1984).
The moves are those of each participant's own predictions, taken by differences.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from curvemix.linalg.batched import matrix_roots, product
from curvemix.regression.mixed.covariance import Component, tier_roots
from curvemix.regression.mixed.elimination import Pairs, Reversal
from curvemix.regression.mixed.reml import Evaluation
from curvemix.regression.mixed.streaming import OnDemand

# Of the differences, as a share of a group's variance. Their relative error is about the same.
_STEP = 1e-5
# Sources that a design cannot tell apart would get unbounded errors. So each parameter has the
# information of one more observation of a variance: Kass and Wasserman's (1995) unit information.
_UNIT_INFORMATION = 1 / 2


class _Increment(NamedTuple):
    """A small addition to a tier's (block, m, m) covariance."""

    tier: int
    blocks: np.ndarray


def error_moments(
    fit: Evaluation, components: Sequence[Component], design_effect: float = 1.0
) -> Sequence[Pairs]:
    """Each part's covariances of the errors between tiers, over the noise variance.

    The likelihood overstates its information on the `components` by the `design_effect`.
    """
    adjusted = tuple(_adjusted(c, fit.reversals[c.tier], design_effect) for c in components)
    fit = Evaluation(fit.likelihood, tier_roots(adjusted), fit.memory)
    moves = _moves(fit, adjusted, design_effect)
    return OnDemand(partial(_with_moves, fit, fit.reverse(spread=1, weight=0), moves), len(moves))


def _adjusted(component: Component, reversal: Reversal, design_effect: float) -> Component:
    """At the maximum of the likelihood times the covariance's determinant.

    The log-likelihood is taken as quadratic about the estimate, with the information n M (x) M / 2
    for n groups. Where M is the identity, each eigenvalue then solves a quadratic equation.
    """
    count = reversal.counts.sum()
    blocks = component.take(reversal.total_precision) * component.share[:, None, None] / count
    sizes = np.einsum("kaa->k", blocks)
    values, axes = np.linalg.eigh(np.tensordot(sizes, blocks, 1))
    seen = values > _STEP**2 * np.abs(values).max()
    roots, axes = np.sqrt(values[seen] / np.linalg.norm(sizes)), axes[:, seen]
    shares, turn = np.linalg.eigh((axes * roots).T @ component.matrix @ (axes * roots))
    gains = (np.sqrt(shares**2 + 8 * design_effect / count) - shares) / 2
    back = (axes / roots) @ turn
    return component.with_matrix(component.matrix + (back * gains) @ back.T)


def _with_moves(
    fit: Evaluation,
    passes: Sequence[tuple[list[Reversal], Pairs]],
    moves: list[list[np.ndarray]],
    position: int,
) -> Pairs:
    errors, own, layout = (
        passes[position][1],
        moves[position],
        fit.likelihood.parts[position].layout,
    )
    return errors | {
        (a, b): errors[a, b] + product(own[a], layout.inherit(a, b, own[b]).mT) / fit.scale
        for a, b in combinations_with_replacement(range(len(own)), 2)
    }


def _moves(
    fit: Evaluation, components: Sequence[Component], design_effect: float
) -> list[list[np.ndarray]]:
    """For each part and tier, the (group, block, coefficient, parameter) moves of the predictions
    under independent errors of the parameters, each of one SD."""
    increments = list(_increments(fit, components))
    traces, predictions = _read(fit, increments)
    falls, moved = [], []
    for tier, blocks in increments:
        roots = list(fit.roots)
        roots[tier] = matrix_roots(roots[tier] @ roots[tier].mT + blocks).mT
        own = _read(Evaluation(fit.likelihood, roots, fit.memory), increments)
        falls.append(traces - own[0])
        moved.append(own[1])
    # The expected information is tr(P V_j P V_k) / 2, less what the noise variance absorbs.
    twice = (np.array(falls) + np.transpose(falls)) / 2 - np.outer(traces, traces) / fit.df
    values, vectors = np.linalg.eigh(twice / (2 * design_effect))
    root = vectors / np.sqrt(np.abs(values) + _UNIT_INFORMATION * _STEP**2)
    return [
        [(np.stack(after, -1) - at[..., None]) @ root for at, *after in zip(*part, strict=True)]
        for part in zip(predictions, *moved, strict=True)
    ]


def _increments(fit: Evaluation, components: Sequence[Component]) -> Iterator[_Increment]:
    """They span all that the parameters can change. Each is itself a covariance, so a variance of
    zero is no special case."""
    for component in components:
        reversal, rows = fit.reversals[component.tier], component.rows
        precision = component.take(reversal.total_precision) / reversal.counts.sum()
        vectors = [a + b for a, b in combinations_with_replacement(component.axes.T, 2)]
        changes = [component.share[:, None, None] * np.outer(v, v) for v in vectors]
        changes += [own[:, None, None] * component.matrix for own in component.roughenings]
        for change in changes:
            if (share := np.einsum("kab,kab->k", precision, change).max()) > np.finfo(float).tiny:
                blocks = np.zeros(fit.roots[component.tier].shape)
                blocks[:, rows[:, None], rows] = change / share * _STEP
                yield _Increment(component.tier, blocks)


def _read(
    fit: Evaluation, increments: list[_Increment]
) -> tuple[np.ndarray, list[list[np.ndarray]]]:
    """tr(P V_j) for each increment V_j, where P takes the responses to V^-1 times their residuals;
    and for each part and tier, minus the predictions."""
    passes = fit.reverse(fit.likelihood.reml, 0, complete=False)
    gradients = [reversal.gradient for reversal in fit.pooled(passes)]
    traces = np.array([np.vdot(gradients[tier], blocks) for tier, blocks in increments])
    response = len(fit.likelihood.parts[0].tiers)
    return traces, [
        [moments[a, response][..., -1] for a in range(response)]
        for _, moments in fit.reverse(0, 1, sides=(1.0, 1.0))
    ]
