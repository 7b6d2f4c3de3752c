"""Curves with known components, for the tests of fpca and mfpca."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

import curvemix as cm


def sines(t, frequencies):
    """(..., component) orthonormal functions on [0, 1]."""
    return np.sqrt(2) * np.sin(np.pi * t[..., None] * np.asarray(frequencies))


@dataclass
class Study:
    t: np.ndarray
    y: np.ndarray
    truth: np.ndarray
    subject: np.ndarray
    between: np.ndarray
    within: np.ndarray

    def curves(self, y=None, t=None, rows=slice(None)):
        table = pd.DataFrame({"subject": self.subject, "condition": np.arange(len(self.y)) % 2})
        y, t = self.y if y is None else y, self.t if t is None else t
        if t.ndim == 1:
            return cm.Curves.from_arrays({"y": y[rows]}, t, table.iloc[rows])
        long = table.rename_axis("trial").reset_index().loc[np.repeat(table.index, t.shape[1])]
        return cm.Curves.from_long(long.assign(t=t.ravel(), y=y.ravel()), "t", ["subject", "trial"])


def study(sizes=(1,) * 200, t=50, between=(), within=(1, 0.4), noise=0.3, missing=0.0, seed=0):
    """Between components are sin(pi t), sin(3 pi t), ...; within, sin(2 pi t), sin(4 pi t), ..."""
    rng = np.random.default_rng(seed)
    t = np.linspace(0, 1, t) if np.ndim(t) == 0 else t
    subject = np.repeat(np.arange(len(sizes)), sizes)
    xi = rng.standard_normal((len(sizes), len(between))) * np.sqrt(between)
    zeta = rng.standard_normal((len(subject), len(within))) * np.sqrt(within)
    frequencies = [*range(1, 2 * len(between), 2), *range(2, 2 * len(within) + 1, 2)]
    scores = np.hstack([xi[subject], zeta])
    truth = 1 + t**2 + (sines(t, frequencies) @ scores[..., None])[..., 0]
    y = truth + noise * rng.standard_normal(truth.shape)
    y[rng.random(y.shape) < missing] = np.nan
    return Study(t, y, truth, subject, xi, zeta)


def two_levels(sizes=(1, 2, 3, 5) * 15, **options):
    return study(sizes, **{"between": (1.5, 0.6)} | options)


def drop_out(y, seed=0):
    """Seven curves in ten stop at a uniform time after the first tenth."""
    rng = np.random.default_rng(seed)
    ends = np.where(rng.random(len(y)) < 0.7, rng.uniform(0.1, 1, len(y)), 1) * y.shape[1]
    return np.where(np.arange(y.shape[1]) < ends[:, None], y, np.nan)
