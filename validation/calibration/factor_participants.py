"""Are the variances between and within a few participants unbiased, and do their limits hold?"""

import warnings

import numpy as np
import pandas as pd

import curvemix as cm
from validation.calibration import study

T = np.linspace(0, 1, 15)
KERNELS = {
    "level": np.ones((len(T), len(T))),
    "smooth": np.exp(-(((T - T[:, None]) / 0.5) ** 2)),
    "rough": np.exp(-abs(T - T[:, None]) / 0.5),
}
CELLS = [
    {"participants": 4, "trials": 12, "between": "level", "variance": 2.0},
    {"participants": 6, "trials": 8, "between": "rough", "variance": 1.0},
    {"participants": 9, "trials": 4, "between": "smooth", "variance": 0.3},
    {"participants": 12, "trials": 12, "between": "smooth", "variance": 1.0, "curves": "unequal"},
    {"participants": 30, "trials": 4, "between": "smooth", "variance": 1.0, "curves": "skewed"},
]
COVERAGE = 0.92, 0.98
# The SD of the logarithm, of participants' variances or of skewed curves. Their skewness is 1.75.
UNEQUAL, SKEWED = 0.7, 0.5


def drawn(kernel, n, skewed, rng):
    """Curves with a mean of 0 and a variance of 1."""
    z = rng.multivariate_normal(0 * T, KERNELS[kernel], n)
    return np.expm1(SKEWED * z - SKEWED**2 / 2) / np.sqrt(np.expm1(SKEWED**2)) if skewed else z


def replicate(cell, seed):
    rng, units, kind = np.random.default_rng(seed), cell["participants"], cell.get("curves")
    unit = np.repeat(np.arange(units), cell["trials"])
    shared = np.sqrt(cell["variance"]) * drawn(cell["between"], units, kind == "skewed", rng)
    sd = np.sqrt(rng.lognormal(-(UNEQUAL**2) / 2, UNEQUAL, (units, 1))) ** (kind == "unequal")
    y = np.sin(5 * T) + shared[unit] + sd[unit] * drawn("smooth", len(unit), kind == "skewed", rng)
    y += rng.normal(0, np.sqrt(0.1), y.shape)
    data = cm.Curves.from_arrays({"y": y}, T, pd.DataFrame({"id": unit}))
    with warnings.catch_warnings(action="ignore", category=cm.FitWarning):
        fit = cm.factor_model("y", data, chains=2, draws=100, warmup=20)
    found = {}
    for source, truth in ("between", cell["variance"]), ("within", 1):
        table = fit.table(source=source).set_index("quantity")
        mean, own = table.loc["mean"], table.loc["variance"]
        found[f"{source}, estimate / truth"] = own["estimate"].mean() / truth
        found[f"{source}, covered"] = ((own["lower"] <= truth) & (truth <= own["upper"])).mean()
    held = np.sin(5 * mean["t"]).between(mean["band_lower"], mean["band_upper"])
    return found | {"mean's band": held.all()}


def main():
    options, rows = study.parser(__doc__, replicates=200).parse_args(), []
    tables = study.run("Fits", replicate, CELLS, options.replicates, options.seed, options.jobs)
    for cell, table in zip(CELLS, tables, strict=True):
        rates = {f"{name}, %": study.Rate.of(own) for name, own in table.items()}
        targets = {name: (rate, *COVERAGE) for name, rate in rates.items() if "covered" in name}
        rows.append(cell | {"curves": cell.get("curves", "Gaussian")} | rates)
        rows[-1]["Verdict"] = study.verdict(targets)
    study.conclude(rows)


if __name__ == "__main__":
    main()
