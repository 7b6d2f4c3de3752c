"""The study of `forecasts`, where curves thin out, for the factor model."""

import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import curvemix as cm
from validation.calibration import forecasts, study

# Forecasts and variances need only the posterior's means.
SHORT = {"chains": 2, "draws": 100, "warmup": 20}


def forecast(train, test):
    """A row for each point in the later half of a test curve; and the fit."""
    test = test[test["t"].between(train["t"].min(), train["t"].max())].sort_values(["id", "t"])
    late = test.groupby("id").cumcount() >= test.groupby("id")["t"].transform("size") / 2
    early = test["y"].mask(late)
    points = test.assign(last=early.groupby(test["id"]).ffill())[late]
    with warnings.catch_warnings(action="ignore", category=cm.FitWarning):
        fit = cm.factor_model("y", forecasts.curves(train), **SHORT)
    predicted = fit.predict(forecasts.curves(test.assign(y=early)), noise=True)
    return points.merge(predicted, on=["id", "t"]), fit


def replicate(cell, seed):
    rng = np.random.default_rng(seed)
    draw = partial(forecasts.simulated, cell["kernel"], cell["lengths"], rng)
    points, fit = forecast(train := draw(), draw())
    variance = forecasts.variance_ratio(fit, train, cell["kernel"])
    return forecasts.sums(points, lambda _: 0).iloc[0].to_dict() | {"variance": variance}


def cross_validated(path):
    table, found, ratios = pd.read_csv(path), [], []
    fold = pd.factorize(table["id"])[0] % forecasts.FOLDS
    for k in range(forecasts.FOLDS):
        points, fit = forecast(table[fold != k], table[fold == k])
        found.append(points)
        ratios.append(forecasts.variance_ratio(fit, table[fold != k]))
    points = pd.concat(found, ignore_index=True)
    return forecasts.sums(points, points["id"]), np.array(ratios)


def main():
    parser = study.parser(__doc__, replicates=20)
    parser.add_argument("--real", nargs="*", type=Path, default=[], help="tables of id, t and y")
    options = parser.parse_args()
    cells = [
        {"kernel": kernel, "lengths": lengths}
        for lengths in forecasts.LENGTHS
        for kernel in forecasts.ALL_KERNELS
    ]
    tables = study.run(
        "Forecasts", replicate, cells, options.replicates, options.seed, options.jobs
    )
    rows = [
        forecasts.row(", ".join(cell.values()), table, table["variance"])
        for cell, table in zip(cells, tables, strict=True)
    ]
    rows += [forecasts.row(path.name, *cross_validated(path)) for path in options.real]
    study.conclude(rows)


if __name__ == "__main__":
    main()
