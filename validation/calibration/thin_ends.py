"""Variances and limits in the last third of a grid, which only four of 40 curves reach."""

import warnings

import numpy as np
import pandas as pd

import curvemix as cm
from validation.calibration import forecasts, study

T, NOISE = np.linspace(0, 3, 30), 0.2
HIDDEN = (np.arange(40)[:, None] >= 4) & (np.arange(30) >= 20)


def replicate(cell, seed):
    rng, truth = np.random.default_rng(seed), forecasts.ALL_KERNELS[cell["kernel"]](T[:, None], T)
    y = rng.multivariate_normal(np.log1p(2 * T), truth + NOISE**2 * np.eye(len(T)), len(HIDDEN))
    with warnings.catch_warnings(action="ignore", category=cm.FitWarning):
        data = cm.Curves.from_arrays({"y": np.where(HIDDEN, np.nan, y)}, T)
        fit = cm.fpca("y", data, method=cell["method"])
        table = fit.predict(noise=True).assign(y=y.ravel())[HIDDEN.ravel()]
    end, last = HIDDEN[-1], y[4:, 19:20]
    fitted = np.diag(fit.covariance)[end] / np.diag(truth)[end]
    own = y[:4, end].var(axis=0, ddof=1) / (np.diag(truth)[end] + NOISE**2)
    return {
        "high": fitted.max(),
        "low": 1 / fitted.min(),
        "own": np.maximum(own, 1 / own).max(),
        "estimate": ((table["y"] - table["estimate"]) ** 2).mean(),
        "last": ((y[4:, end] - last) ** 2).mean(),
        "held": table["y"].between(table["lower"], table["upper"]).mean(),
    }


def row(cell, table):
    def shown(factors: pd.Series) -> str:
        return f"{factors.median():.1f} / {factors.max():.1f}"

    held = study.Rate.of(table["held"])
    return cell | {
        "Too large, median / most": shown(table["high"]),
        "Too small": shown(table["low"]),
        "The four's own variance": shown(table["own"]),
        "Error / last value's": f"{forecasts.ratio(table, 'estimate', 'last').value:.2f}",
        "Covered, %": held,
        "Verdict": study.verdict({"coverage": (held, *forecasts.COVERAGE)}),
    }


def main():
    parser = study.parser(__doc__, replicates=40)
    parser.add_argument("--methods", nargs="*", default=["face", "moments"])
    options = parser.parse_args()
    cells = [{"method": m, "kernel": k} for m in options.methods for k in forecasts.ALL_KERNELS]
    tables = study.run("Fits", replicate, cells, options.replicates, options.seed, options.jobs)
    study.conclude([row(*both) for both in zip(cells, tables, strict=True)])


if __name__ == "__main__":
    main()
