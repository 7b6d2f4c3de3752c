"""Coverage of concurrent's 95% bands and intervals under correlated errors, for each method."""

from functools import partial

import curvemix as cm
from validation import markdown
from validation.calibration import fosr, study
from validation.calibration.fosr import POINTS, truth_of

FEW = {"n_curves": 20, "errors": "smooth", "effect": "smooth", "missing": 0.0}
GAPPY = {"n_curves": 40, "errors": "rough", "effect": "peaked", "missing": 0.3}
MANY = {"n_curves": 200, "errors": "heteroscedastic", "effect": "smooth", "missing": 0.0}
CELLS = {
    "spline": [FEW, GAPPY, MANY, FEW | {"errors": "rough", "effect": "null"}],
    "kernel": [FEW, GAPPY],
    "two_step": [FEW, GAPPY],
}


def replicate(cell, seed, method):
    simulation = cm.simulate.concurrent(n_points=POINTS, seed=seed, **cell)
    fit, t = cm.concurrent(simulation.formula, simulation.data, method=method), simulation.data.grid
    truth, table = truth_of(simulation, t), fit.coef(t)
    band, pointwise = (
        (table[f"{kind}lower"] <= truth.ravel()) & (truth.ravel() <= table[f"{kind}upper"])
        for kind in ("band_", "")
    )
    held = band.groupby(table["term"]).all().add_prefix("band ")
    width = (table["band_upper"] - table["band_lower"]).mean()
    return held.to_dict() | {"pointwise": pointwise.mean(), "width": width}


def describe(method, cell, outcomes):
    row = fosr.describe(cell, outcomes)
    return {"Method": method} | {name: row[name] for name in row if not name.startswith("Size")}


def main() -> None:
    options, rows = study.parser(__doc__).parse_args(), []
    for method, cells in CELLS.items():
        one = partial(replicate, method=method)
        outcomes = study.run(method, one, cells, options.replicates, options.seed, options.jobs)
        rows += map(partial(describe, method), cells, outcomes)
    sentence, ok = study.tally([row["Verdict"] for row in rows])
    print(f"{markdown.table(rows)}\n")
    print(f"Rates are percentages ± one Monte Carlo standard error. {sentence}")
    print(f"{options.replicates} replicates a cell, seed {options.seed}. {markdown.machine({})}")
    raise SystemExit(not ok)


if __name__ == "__main__":
    main()
