"""Coverage and width of fmm's default 95% bands, with unbalanced trials."""

from itertools import product

import pandas as pd

import curvemix as cm
from validation import markdown
from validation.calibration import study
from validation.calibration.fosr import BANDS, LEAST_BAND, truth_of
from validation.calibration.study import Rate

TRIALS, POINTS = (3, 10), 50
HEADINGS = {
    "n_subjects": "Participants",
    "n_items": "Items",
    "n_curves": "Curves",
    "n_points": "Points",
}


def cells():
    pairs = product((8, 20, 100), ("smooth", "peaked"))
    return [{"n_subjects": count, "effect": effect} for count, effect in pairs]


def simulate(cell, seed):
    return cm.simulate.fmm(n_trials=TRIALS, n_points=POINTS, seed=seed, **cell)


def replicate(cell, seed):
    simulation = simulate(cell, seed)
    fit = cm.fmm(simulation.formula, simulation.data)
    return score(fit, truth_of(simulation, fit.grid))


def score(fit, truth):
    """Whether each term's band holds its row of `truth`, its width, and the pointwise coverage."""
    table, truth = fit.coef(), truth.ravel()
    held = (table["band_lower"] <= truth) & (truth <= table["band_upper"])
    width = table["band_upper"] - table["band_lower"]
    return {
        **held.groupby(table["term"], sort=False).all().add_prefix("band "),
        **width.groupby(table["term"], sort=False).mean().add_prefix("width "),
        "pointwise": ((table["lower"] <= truth) & (truth <= table["upper"])).mean(),
    }


def describe(cell, outcomes: pd.DataFrame, wanted=BANDS, least=LEAST_BAND):
    bands = outcomes.filter(like="band ")
    rates = {name.removeprefix("band "): Rate.of(bands[name]) for name in bands}
    targets = {"bands": (Rate.of(bands), *wanted)}
    targets |= {term: (rate, *least) for term, rate in rates.items()}
    return {
        **{HEADINGS.get(name, name.capitalize()): value for name, value in cell.items()},
        "Bands": Rate.of(bands),
        **rates,
        "Widths": ", ".join(f"{w:.2f}" for w in outcomes.filter(like="width ").mean()),
        "Pointwise": Rate.of(outcomes["pointwise"]),
        "Verdict": study.verdict(targets),
    }


def main() -> None:
    options, every = study.parser(__doc__).parse_args(), cells()
    results = study.run("fmm", replicate, every, options.replicates, options.seed, options.jobs)
    rows = [describe(*row) for row in zip(every, results, strict=True)]
    sentence, ok = study.tally([row["Verdict"] for row in rows])
    print(f"{markdown.table(rows)}\n\n{options.replicates} replicates a cell.")
    print(f"Rates are percentages ± one Monte Carlo standard error. {sentence}")
    print(f"Seed {options.seed}. {markdown.machine()}")
    raise SystemExit(not ok)


if __name__ == "__main__":
    main()
