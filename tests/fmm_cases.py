"""A small repeated-measures study, and the mixed model written out with dense matrices."""

from dataclasses import replace
from functools import cached_property
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

import curvemix as cm
from curvemix.regression.mixed import blup, same_time_fit
from tests.fosr_cases import Study

SLOPE = "y ~ g + x + (1 + x | id)"
CLASSIC = dict(basis=6, random_basis=4, smoothing=0, covariance="unstructured", residual="white")


class Trials(Study):
    def fit(self, formula=SLOPE, **options):
        return cm.fmm(formula, self.data, **options)

    def rows(self, rows):
        return replace(self, y=self.y[rows], table=self.table.iloc[rows].reset_index(drop=True))


def trials(sizes=(4, 6, 1, 5, 3, 6, 4, 5), n_times=12, missing=0.0, sd=(0.7, 0.4, 0.4, 0.3)):
    """Participants id in groups g; x, f and visit vary within them. The grid is uneven.

    `sd` scales the intercept, slope and trial curves, and the noise.
    """
    rng, t = np.random.default_rng(0), np.linspace(0, 1, n_times) ** 1.3
    who, trial = np.repeat(np.arange(len(sizes)), sizes), np.concatenate([*map(np.arange, sizes)])
    x = rng.normal(size=len(who))
    table = pd.DataFrame({"id": who, "g": np.array(["a", "b"])[who % 2], "x": x})
    table = table.assign(visit=trial % 2, f=np.array(["u", "v", "w"])[trial % 3])
    waves = np.cos(np.pi * np.outer(np.arange(4), t)) / np.arange(1, 5)[:, None]
    intercept, slope = rng.normal(size=(2, len(sizes), 4))[:, who] @ waves
    y = np.sin(5 * t) + np.outer(who % 2, t) + np.outer(x, t**2)
    y += sd[0] * intercept + sd[1] * x[:, None] * slope
    y += sd[2] * rng.normal(size=(len(who), 4)) @ waves + sd[3] * rng.normal(size=y.shape)
    return Trials(y, t, table).without(rng.random(y.shape) < missing)


def by_point(weights, basis):
    """Each point's weights (x) basis."""
    return (weights[:, :, None] * basis[:, None, :]).reshape(len(basis), -1)


def known_covariance(test):
    """In this test predictions' errors are Henderson's, which take the covariance as known."""

    def hendersons(fit, *_):
        return [moments for _, moments in fit.reverse(spread=1, weight=0)]

    for module in (blup, same_time_fit):
        test = patch.object(module, "error_moments", hendersons)(test)
    return test


class Dense:
    """Henderson's equations for all the points at once, at a fit's covariance parameters."""

    def __init__(self, study, fit, evaluation=None):
        mixed, self.study, self.fit = fit.model.mixed, study, fit
        evaluation = evaluation or mixed.evaluation
        self.structure = structure = mixed.structure
        self.basis = fit.model.problem.spectrum.modes.parent
        self.curve, time = np.nonzero(~np.isnan(study.y))
        t, self.y = study.t[time], study.y[self.curve, time]
        self.x = self.fixed(self.curve, t)
        self.z = self.random(self.curve, t)
        roots = evaluation.roots
        counts = [len(factor.levels) for factor in structure.factors] + [len(study.y)]
        self.counts, self.priors = counts[: len(roots)], [self._dense(root) for root in roots]
        g = block_diag(*(np.kron(np.eye(n), p) for n, p in zip(counts, self.priors, strict=False)))
        noise = np.eye(len(t))
        if fit.correlation_time is not None:
            same = self.curve[:, None] == self.curve
            tau = fit.correlation_time * np.exp(evaluation.memory - mixed.memory)
            noise = same * np.exp(-np.abs(t[:, None] - t) / tau)
        v = self.z @ g @ self.z.T + noise
        self.precision = np.linalg.inv(v)
        self.bread = np.linalg.inv(self.x.T @ self.precision @ self.x)
        self.beta = self.bread @ self.x.T @ self.precision @ self.y
        residual, reml = self.y - self.x @ self.beta, structure.options.reml
        df = len(t) - reml * len(self.beta)
        self.scale = residual @ self.precision @ residual / df
        self.criterion = df * (1 + np.log(2 * np.pi * self.scale)) + np.linalg.slogdet(v)[1]
        self.criterion -= reml * np.linalg.slogdet(self.bread)[1]
        self.gain = g @ self.z.T @ self.precision
        self.effects, self.left = self.gain @ residual, g - self.gain @ self.z @ g

    @cached_property
    def predictive(self):
        """The same at the covariance that predicts groups' curves, about these coefficients."""
        other = Dense(self.study, self.fit, self.fit.model.mixed.predictive[0])
        other.beta, other.effects = self.beta, other.gain @ (self.y - self.x @ self.beta)
        return other

    @staticmethod
    def _dense(root):
        blocks = root @ root.mT
        dense = np.einsum("kab,kl->akbl", blocks, np.eye(len(blocks)))
        return dense.reshape(len(blocks) * blocks.shape[1], -1)

    def fixed(self, curve, t):
        x, rows = self.fit.design.x[curve], self.basis.evaluate(t)
        constant = self.fit.design.constant
        return np.hstack([by_point(x[:, ~constant], rows), x[:, constant]])

    def random(self, curve, t, own_curves=True):
        structure = self.structure
        rows, columns = structure.modes.evaluate(t), []
        for factor, transform in zip(structure.factors, structure.transforms, strict=True):
            member = np.eye(len(factor.levels))[factor.codes[curve]]
            columns.append(by_point(member, by_point(factor.z[curve] @ transform, rows)))
        if structure.options.residual == "smooth":
            columns.append(own_curves * by_point(np.eye(len(self.fit.design.x))[curve], rows))
        return np.hstack(columns)

    def predict(self, x, z):
        """Estimates of x beta + z u, and their standard errors."""
        through = x - z @ self.gain @ self.x
        variance = (through @ self.bread * through).sum(axis=1) + (z @ self.left * z).sum(axis=1)
        return x @ self.beta + z @ self.effects, np.sqrt(self.scale * variance)
