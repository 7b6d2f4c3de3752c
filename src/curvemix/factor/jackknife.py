"""Coefficient curves whose errors come from deleting one unit at a time (CR3).

The posterior takes the factors for the whole truth. These errors also hold when participants
differ in their effects, or in ways that the factors miss.

For one channel, H is the information on the mean's coefficients once the random curves are
integrated out, P their prior precision, and A = H + P. A unit's design rows span few directions R,
so its share of H is (R x I) W (R x I)' with a small W, and deleting it needs no large solve.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from curvemix.factor.gibbs.sums import Sums
from curvemix.linalg.batched import add_diagonal
from curvemix.linalg.chunks import WORK_CELLS


@dataclass(frozen=True, eq=False)
class Jackknife:
    """Penalised generalised least squares in one channel. Coefficients are column-major: p x M."""

    coefficients: np.ndarray
    """(pM,)"""
    inverse: np.ndarray
    """(pM, pM) A^-1"""
    penalty: np.ndarray
    """(pM,) the diagonal of P"""
    directions: np.ndarray
    """(unit, p, r) R"""
    deleted: np.ndarray
    """(unit, rM, rM) W (I - QW)^-1, where Q = (R x I)' A^-1 (R x I)"""
    influence: np.ndarray
    """(unit, pM) how far the coefficients move when a unit is deleted"""

    def root(self, maps: np.ndarray) -> np.ndarray:
        """(time, K) root of the covariance of the (time, pM) `maps`, with the smoothing's bias."""
        bias = maps @ self.inverse * np.sqrt(self.penalty)
        return np.hstack([maps @ self.influence.T, bias])

    def df(self, maps: np.ndarray) -> np.ndarray:
        """(time,) Satterthwaite degrees of freedom, as in Bell and McCaffrey (2002)."""
        step = max(1, WORK_CELLS // self.influence.size)
        return np.concatenate([self._df(maps[k : k + step]) for k in range(0, len(maps), step)])

    def sizes(self, maps: np.ndarray) -> np.ndarray:
        """(unit, time) the variances that the model expects of the influences."""
        return np.asarray(np.einsum("grt,grt->gt", *self._pulls(maps)))

    def _pulls(self, maps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        units, p, _ = self.directions.shape
        reach = self.directions.mT @ (self.inverse @ maps.T).reshape(p, -1)
        reach = reach.reshape(units, -1, len(maps))
        return self.deleted @ reach, reach

    def _df(self, maps: np.ndarray) -> np.ndarray:
        # The influences have covariance diag(own) - K A^-1 K', with one row of K for each unit.
        (pulls, reach), units, count = self._pulls(maps), len(self.directions), len(maps)
        diagonal = (pulls * reach).sum(axis=1)
        rows = self.directions @ pulls.reshape(units, self.directions.shape[2], -1)
        rows = rows.reshape(units, -1, count).transpose(2, 0, 1) @ np.linalg.cholesky(self.inverse)
        cross = rows @ rows.mT if units < rows.shape[2] else rows.mT @ rows
        off = (cross**2).sum(axis=(1, 2)) - (np.vecdot(rows, rows) ** 2).sum(axis=1)
        squares = (diagonal**2).sum(axis=0) + np.maximum(off, 0)
        return np.maximum(diagonal.sum(axis=0) ** 2 / np.maximum(squares, 1e-300), 1)


def jackknife(
    sums: Sums,
    channel: int,
    noise: float,
    within: np.ndarray,
    between: np.ndarray,
    penalty: np.ndarray,
) -> Jackknife:
    """`within` and `between` are the (M, M) covariances of a curve's and a unit's coefficients."""
    x, units, size = sums.x, sums.units, len(within)
    p, count = len(x), len(sums.first)

    def by_unit(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values[sums.order], sums.starts)

    sizes, directions = np.linalg.eigh(by_unit(x.T[:, :, None] * x.T[:, None]))
    rank = max(int((sizes > 1e-12 * sizes[:, -1:]).sum(axis=1).max()), 1)
    directions = directions[..., -rank:]
    rows = np.vecdot(directions[units].mT, x.T[:, None])

    # Integrate out each curve's own variation, and then its unit's.
    grams, products = sums.grams[0, channel].T / noise, sums.products[0, channel].T / noise
    shrink = np.linalg.inv(add_diagonal(grams @ within, np.ones(size)))
    grams, products = shrink @ grams, (shrink @ products[..., None])[..., 0]
    information: np.ndarray = np.empty((count, rank, size, rank, size))
    crossed: np.ndarray = np.empty((count, rank, size, size))
    for a in range(rank):
        crossed[:, a] = by_unit(rows[:, a, None, None] * grams)
        for b in range(a + 1):
            block = by_unit((rows[:, a] * rows[:, b])[:, None, None] * grams)
            information[:, a, :, b] = information[:, b, :, a] = block
    crossed = crossed.reshape(count, -1, size)
    gain = crossed @ between @ np.linalg.inv(add_diagonal(by_unit(grams) @ between, np.ones(size)))
    information = information.reshape(count, rank * size, -1) - gain @ crossed.mT
    linear = by_unit(rows[:, :, None] * products[:, None]).reshape(count, -1, 1)
    linear -= gain @ by_unit(products)[..., None]

    def expand(values: np.ndarray) -> np.ndarray:
        return (directions @ values.reshape(count, rank, size)).reshape(count, -1)

    blocks = information.reshape(count, rank, size, rank, size)
    pairs = np.einsum("gpa,gqb->gabpq", directions, directions)
    total = np.tensordot(pairs, blocks, ([0, 1, 2], [0, 1, 3])).swapaxes(1, 2)
    total = total.reshape(p * size, -1)
    inverse = np.linalg.inv(add_diagonal((total + total.T) / 2, penalty))
    inverse = (inverse + inverse.T) / 2
    coefficients = inverse @ expand(linear).sum(axis=0)
    own = np.tensordot(pairs, inverse.reshape(p, size, p, size), ([3, 4], [0, 2]))
    own = own.swapaxes(2, 3).reshape(information.shape)
    fitted = (directions.mT @ coefficients.reshape(p, size)).reshape(linear.shape)
    kept = np.linalg.inv(np.eye(rank * size) - information @ own)
    influence = expand(kept @ (linear - information @ fitted)) @ inverse
    return Jackknife(coefficients, inverse, penalty, directions, kept @ information, influence)
