"""Rotate a basis so that both its cross-products and its penalty are diagonal."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from curvemix.errors import ModelError
from curvemix.linalg.bases import Basis, Subspace


@dataclass(frozen=True)
class Spectrum:
    """The Demmler-Reinsch form of a basis: modes ordered from constant to roughest.

    For curves observed at all the given times, a penalised fit splits into one small problem
    per mode.
    """

    modes: Subspace
    energy: np.ndarray
    """(K,) mean square of each mode over the times: 1, or nearly 0 if they can hardly see it."""
    roughness: np.ndarray
    """(K,) penalty on each mode."""

    @property
    def n_resolved(self) -> int:
        """The number of leading modes with a mean square of 1."""
        return int(np.count_nonzero(self.energy == 1))


def diagonalise(basis: Basis, times: np.ndarray) -> Spectrum:
    """Find the modes of `basis` for the distinct `times`."""
    gram = basis.grams(times, np.full((1, len(times)), 1 / len(times)))[0]
    balance = np.trace(gram) / max(np.trace(basis.penalty), 1e-300)
    penalty = balance * basis.penalty
    try:
        share, vectors = linalg.eigh(penalty, gram + penalty, check_finite=False)
    except linalg.LinAlgError:
        raise ModelError(
            f"{len(times)} distinct times are too few for {basis}. Use a smaller basis."
        ) from None
    free = basis.null_dimension
    # The smoothest modes of a large basis are nearly tied, and come out mixed. Solve again.
    if (count := min(basis.size // 16, int((share < 0.5).sum()))) > free:
        lead = vectors[:, :count]
        share[:count], turn = np.linalg.eigh(balance * lead.T @ (basis.penalty @ lead))
        vectors[:, :count] = lead @ turn
    share = np.concatenate([np.zeros(free), np.clip(share[free:], 1e-15, 1)])
    # Turn the unpenalised modes among themselves so that the constant comes first.
    turn = np.linalg.qr((vectors[:, :free].T @ gram @ basis.constant)[:, None], "complete")[0]
    vectors[:, :free] = vectors[:, :free] @ turn
    energy = np.where(share < 1 - 1e-10, 1 - share, 0.0)
    norm = np.where(energy > 1e-3, energy, 1.0)
    modes = Subspace(basis, vectors / np.sqrt(norm), str(basis))
    return Spectrum(modes, energy / norm, share / (balance * norm))
