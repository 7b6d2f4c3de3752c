"""The remainder of curves that thin out: a level, a walk and a stationary process, times a spread.

A loading in a thin stretch rests on the few curves there, and factors alone say that a curve's past
fixes its future. The process's few parameters are learnt wherever there are data, and hold
everywhere. It is fitted first, so that the factors are left with what it cannot explain.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import optimize

from curvemix.components.reduced_rank.modes import Modes
from curvemix.components.reduced_rank.process import LEAST_NOISE_SHARE, Process
from curvemix.factor.problem import Problem
from curvemix.factor.remainder import Remainder
from curvemix.linalg.bases import Subspace
from curvemix.linalg.batched import add_diagonal, invert
from curvemix.linalg.residuals import residual_blocks

# The search ends when a step gains less than this in the deviance.
_SETTLED = 0.01


class ChannelProcess:
    """One channel's process and noise, by maximum likelihood. Each fit starts from the last."""

    def __init__(self, problem: Problem, channel: int) -> None:
        basis, sums = problem.basis, problem.sums
        self._problem, self._channel = problem, channel
        modes = basis if isinstance(basis, Subspace) else Subspace(basis, np.eye(basis.size), "")
        self._process = Process.beside(Modes(modes, np.zeros(modes.size), modes.size, problem.span))
        # The three variances and the noise start level, and add up to the scaled data's 1.
        self._parameters = np.r_[np.log([0.25] * 3), self._process.parameters[3:], np.log(0.25)]
        self._noise_bounds = np.log(LEAST_NOISE_SHARE), self._process.bounds[0][1]
        if (known := problem.prior.noise_variance) is not None:
            self._parameters[-1] = np.log(known[channel])
            self._noise_bounds = (self._parameters[-1],) * 2
        # A curve's points are replaced by as few rows as give the same sums.
        sizes, turns = np.linalg.eigh(sums.grams[0, channel].T)
        counts = (sizes > 1e-10 * sizes[:, -1:]).sum(axis=1)
        roots = np.sqrt(np.where(sizes > 1e-10 * sizes[:, -1:], sizes, 0))
        turned = np.vecdot(turns.mT, sums.products[0, channel].T[:, None])
        values = np.divide(turned, roots, np.zeros_like(roots), where=roots > 0)
        self._parts = []
        for count in np.unique(counts[counts > 0]):
            own = np.flatnonzero(counts == count)
            rows = (turns[own] * roots[own, None]).mT[:, -count:]
            self._parts.append((own, rows, values[own, -count:]))
        self._rest = max(sums.squares[0, channel].sum() - (values**2).sum(), 0)
        self._spare = sums.counts[0, channel].sum() - counts.sum()

    @property
    def has_spread(self) -> bool:
        return self._process.has_spread

    def start(self, centres: np.ndarray) -> Remainder:
        """The first fit, without factors. A spread must earn its price, as in `fpca`."""
        problem, design = self._problem, self._problem.design
        none = np.zeros((centres.shape[1],) * 2)
        plain, scale = self.fit(centres, none), problem.scale[self._channel]
        process, parameters = self._process, self._parameters
        deviance = self._deviance(parameters, centres, none)[0]
        blocks = design.data.blocks(design.responses[self._channel], design.rows)
        residuals = residual_blocks(blocks, centres, problem.basis, scale * np.eye(len(none)))
        known = np.full(len(process.middles), plain.noise_variance * scale**2)
        fitted = replace(process, parameters=parameters[:-1])
        self._process = fitted.with_spread(residuals, problem.units.codes, known)
        varying = self.fit(centres, none)
        price = len(process.middles) + 2 * np.log(len(centres))
        if deviance - self._deviance(self._parameters, centres, none)[0] > price:
            return varying
        self._process, self._parameters = process, parameters
        return plain

    def fit(self, centres: np.ndarray, factors: np.ndarray) -> Remainder:
        """Beside (curve, M) means, and the (M, M) covariance of the curves' own factors."""
        first, n = self._deviance(self._parameters, centres, factors)[0], len(centres)

        def per_curve(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            value, slope = self._deviance(parameters, centres, factors)
            return (value - first) / n, slope / n

        self._parameters = optimize.minimize(
            per_curve,
            self._parameters,
            jac=True,
            method="L-BFGS-B",
            bounds=[*self._process.bounds, self._noise_bounds],
            options={"ftol": _SETTLED / n},
        ).x
        process = replace(self._process, parameters=self._parameters[:-1])
        return Remainder(process.covariance, float(np.exp(self._parameters[-1])))

    def _deviance(
        self, parameters: np.ndarray, centres: np.ndarray, factors: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """And its gradient, which by a covariance is an expected square less the observed one."""
        process, noise = replace(self._process, parameters=parameters[:-1]), np.exp(parameters[-1])
        covariance = factors + process.covariance
        value = self._spare * np.log(noise) + self._rest / noise
        by_noise, by_covariance = self._spare - self._rest / noise, np.zeros_like(covariance)
        for own, rows, values in self._parts:
            weights, log_determinant = invert(add_diagonal(rows @ covariance @ rows.mT, noise))
            residuals = values[..., None] - rows @ centres[own, :, None]
            pulls = weights @ residuals
            excess = weights - pulls * pulls.mT
            value += log_determinant + np.vdot(pulls, residuals)
            by_noise += noise * np.einsum("nkk->", excess)
            by_covariance += np.tensordot(rows, excess @ rows, ([0, 1], [0, 1]))
        return float(value), np.append(process.gradient(by_covariance), by_noise)
