"""Held-out prediction of pen trajectories: the factor model beside one FPCA per channel."""

import argparse

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import curvemix as cm
from validation import markdown
from validation.calibration.study import positive

CURVE = ["letter", "drawing"]


def read(path):
    """Each drawing's times are rescaled to [0, 1]."""
    table = pd.read_csv(path).sort_values([*CURVE, "ms"], ignore_index=True)
    times = table.groupby(CURVE)["ms"]
    start, stop = times.transform("min"), times.transform("max")
    return table.assign(t=(table["ms"] - start) / (stop - start))[[*CURVE, "t", "x", "y"]]


def curves(table):
    return cm.Curves.from_long(table, "t", CURVE, functional=["x", "y"])


def hidden_points(table, rng):
    """For each task, a (point, channel) mask of the values to predict."""
    order = table[CURVE].assign(x=rng.random(len(table)), y=rng.random(len(table)))
    late, always = table["t"].to_numpy() > 0.5, np.ones(len(table), bool)
    return {
        "4 random points a channel seen": order.groupby(CURVE).rank().to_numpy() > 4,
        "second half of y hidden": np.column_stack([~always, late]),
        "second half of x hidden": np.column_stack([late, ~always]),
        "y from x alone": np.column_stack([~always, always]),
        "x from y alone": np.column_stack([always, ~always]),
    }


def fold_errors(train, test, rng, n_components):
    """Each held-out drawing's mean squared error, by task and method."""
    joint = cm.factor_model("x + y ~ letter", curves(train), n_components=n_components)
    separate = [cm.fpca(f"{name} ~ letter", curves(train)) for name in "xy"]
    print(
        f"{joint.n_components} factors, R-hat {joint.diagnostics['worst_r_hat'].max():.3f}, "
        f"{joint.seconds:.0f} s; FPCA ranks {[fit.n_components for fit in separate]}"
    )
    truth, tables = test[["x", "y"]].to_numpy(), []
    for task, hidden in hidden_points(test, rng).items():
        shown = test.copy()
        shown[["x", "y"]] = np.where(hidden, np.nan, truth)
        new = curves(shown)
        guesses = {
            "joint": joint.predict(new)["estimate"].to_numpy().reshape(2, -1).T,
            "separate": np.column_stack([fit.predict(new)["estimate"] for fit in separate]),
        }
        errors = {name: ((guess - truth) ** 2 * hidden).sum(1) for name, guess in guesses.items()}
        totals = (
            test[CURVE]
            .assign(**errors, count=hidden.sum(1))
            .groupby(CURVE)
            .agg(lambda v: v.sum(skipna=False))
        )
        totals = totals[totals["count"] > 0]
        tables.append(totals[list(guesses)].div(totals["count"], axis=0).assign(task=task))
    return pd.concat(tables)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help="a long table with columns letter, drawing, x, y and ms")
    parser.add_argument("--folds", type=positive, default=3)
    parser.add_argument("--components", type=positive, help="by default, chosen in each fold")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.folds < 2:
        parser.error("--folds must be at least 2")
    table, rng = read(options.path), np.random.default_rng(options.seed)
    drawing = table.groupby(CURVE).ngroup().to_numpy()
    letters = table.groupby(drawing)["letter"].first()
    # Dealt out letter by letter, so that every fold's training set has every letter.
    dealt = np.lexsort([rng.random(len(letters)), pd.factorize(letters)[0]])
    fold = (np.argsort(dealt) % options.folds)[drawing]
    with threadpool_limits(1):
        errors = pd.concat(
            fold_errors(table[fold != k], table[fold == k], rng, options.components)
            for k in range(options.folds)
        )
    rows = []
    for task, own in errors.groupby("task", sort=False):
        gain = own["separate"] - own["joint"]
        rows.append(
            {
                "Task": task,
                "Drawings": len(own),
                "Factor model": f"{own['joint'].mean(skipna=False):.1f}",
                "Separate FPCA": f"{own['separate'].mean(skipna=False):.1f}",
                "Gain": f"{gain.mean():.1f} ± {gain.sem():.1f}",
                "Verdict": "met" if gain.mean(skipna=False) > 0 else "MISSED",
            }
        )
    print(markdown.table(rows))
    raise SystemExit(any(row["Verdict"] != "met" for row in rows))


if __name__ == "__main__":
    main()
