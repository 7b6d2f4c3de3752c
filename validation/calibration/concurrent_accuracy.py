"""concurrent beside fdars: agreement of "two_step", and the default fit's coefficient error."""

import numpy as np

from validation import markdown
from validation.calibration import study
from validation.concurrent_designs import DESIGNS, OSCILLATING, require_fdars

KERNELS = ("gaussian", "epanechnikov", "tricube")
BANDWIDTHS = np.geomspace(0.005, 2, 40)
AGREEMENT = 1e-6


def replicate(cell, seed):
    sample = DESIGNS[cell["design"]](np.random.default_rng(seed))
    fits = {"ours": sample.ours(), "default": sample.fdars()}
    fits |= {f"h{k}": sample.fdars(bandwidth=h) for k, h in enumerate(BANDWIDTHS)}
    outcome = {}
    for name, fit in fits.items():
        squares = (fit - sample.beta) ** 2
        outcome |= {f"all {name}": squares.mean() ** 0.5, f"x1 {name}": squares[1].mean() ** 0.5}
    return outcome


def agreement(name, seed):
    sample = DESIGNS[name](np.random.default_rng(seed))
    settings = [{"kernel": k, "bandwidth": h} for k in KERNELS for h in (0.04, 0.2, 1.0)]
    return max(
        np.abs(sample.ours(method="two_step", **each) - sample.fdars(**each)).max()
        for each in settings
    )


def ratio(ours, theirs):
    """Of mean errors, with its Monte Carlo standard error."""
    value = ours.mean() / theirs.mean()
    return value, (ours - value * theirs).sem() / theirs.mean()


def describe(name, terms, outcomes, distance):
    ours, default = outcomes[f"{terms} ours"], outcomes[f"{terms} default"]
    # The best bandwidth is found anew for each data set, and for the error being judged.
    best = outcomes.filter(like=f"{terms} h").min(axis=1)
    to_best, to_default = ratio(ours, best), ratio(ours, default)
    met = {"best": to_best[0] <= 1, "agreement": distance <= AGREEMENT}
    met["default"] = to_default[0] <= 0.25 or terms != "x1" or name not in OSCILLATING
    missed = [target for target, ok in met.items() if not ok]
    return {
        "Design": name,
        "Terms": terms,
        "RMSE": f"{ours.mean():.4f}",
        "fdars, best": f"{best.mean():.4f}",
        "fdars, default": f"{default.mean():.4f}",
        "Ratio to best": "{:.2f} ± {:.2f}".format(*to_best),
        "Ratio to default": "{:.3f} ± {:.3f}".format(*to_default),
        "two_step - fdars": f"{distance:.0e}",
        "Verdict": f"MISSED: {', '.join(missed)}" if missed else "met",
    }


def main() -> None:
    options = study.parser(__doc__, replicates=100).parse_args()
    require_fdars()
    cells, rows = [{"design": name} for name in DESIGNS], []
    tables = study.run("fdars", replicate, cells, options.replicates, options.seed, options.jobs)
    for name, outcomes in zip(DESIGNS, tables, strict=True):
        distance = agreement(name, options.seed)
        rows += [describe(name, terms, outcomes, distance) for terms in ("all", "x1")]
    print(f"{markdown.table(rows)}\n")
    print(f"{options.replicates} replicates a design, seed {options.seed}. {markdown.machine({})}")
    raise SystemExit(any(row["Verdict"] != "met" for row in rows))


if __name__ == "__main__":
    main()
