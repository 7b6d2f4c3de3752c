"""A small result of every kind, and the questions that a saved one must answer alike.

`python tests/saved_cases.py` writes the kept files of the current format version into
tests/saved/, each with its expected numbers. It replaces no file: those of a release are for ever.
"""

import json
import warnings
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import curvemix as cm
from curvemix import simulate
from curvemix.bridge import Row
from curvemix.output.saving.archive import VERSION
from curvemix.plotting.comparison import Panel

KEPT = Path(__file__).parent / "saved"
_KEPT_ROWS = 6


def _simulated(name):
    if name == "single":
        return simulate.concurrent(24, 12).data.to_long().drop(columns="group", errors="ignore")
    if name == "thinning":
        table = simulate.fosr(40, 14, irregular=True).data.to_long()
        return table[table["t"] < np.where(table["curve"] % 10, 0.4, 1)]
    if name == "peaks":
        table = simulate.peaks(8, 16).data.to_long()[["curve", "t", "y"]]
        return table.assign(event=0.4 + table["curve"] / 40, note="not for sharing")
    if name == "crossed":
        table = simulate.crossed(7, 5, 8, family="poisson").data.to_long()
        return table.assign(z=np.sqrt(table["y"]), hit=1 * (table["y"] > 1))
    table, random = simulate.fmm(8, 4, 12).data.to_long(), np.random.default_rng(0)
    noise = random.normal(size=(32, 12))
    x, lost = table["y"] / 2 + noise.cumsum(axis=1).ravel() / 2, random.random(len(table)) < 0.02
    table = table.assign(
        x=x, gappy=table["y"].mask(lost), w=1 + table["subject"].factorize()[0] % 3
    )
    return table.assign(note="not for sharing")


@cache
def data(name):
    """From a kept table, so that the files do not depend on the simulators."""
    if not (path := KEPT / "data" / f"{name}.csv").exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        _simulated(name).round(4).to_csv(path, index=False)
    table = pd.read_csv(path)
    ids = [name for name in ("curve", "subject", "trial", "item") if name in table]
    return cm.Curves.from_long(table, "t", ids).with_step("The curves were simulated.")


def _compared(curves):
    """With a comparison that is made up, since these cases need no R."""
    fit, t = cm.fosr("y ~ age", curves), np.arange(3.0)
    rows, panels = [Row("Curves", "gam", 1e-9, 1e-6, "Rounding.")], [Panel("age", t, t, t)]
    fit.comparison = cm.Comparison(rows, panels, {"R": "4.4"})
    return fit


def _filled(curves):
    with mock.patch("curvemix.regression.mixed.structure._DIRECT_WORK", 0):
        return cm.fmm("gappy ~ 1 + (1 | subject)", curves, basis=6)


def _case(estimator, formula, **options):
    return lambda curves: estimator(formula, curves, **options)


_SAMPLER = dict(n_components=1, basis=6, chains=2, draws=10, warmup=2)
# For each table of curves, the results that are made from it.
_BY_DATA = {
    "trials": {
        "fosr": _case(cm.fosr, "y ~ condition + const(group)", basis=cm.Fourier(5, period=2)),
        "concurrent": _case(
            cm.concurrent, "y ~ center(x)", weights="w", basis=cm.Cyclic(5, period=2)
        ),
        "channels": _case(cm.fosr, "y + x ~ 1", basis=cm.PrincipalComponents(2)),
        "fmm": _case(cm.fmm, "gappy ~ condition + (1 + condition | subject)", basis=6),
        "fosr_lagged": _case(cm.fosr, "x ~ group + const(ff(gappy, lag=(0, 0.3)))", basis=5),
        "fmm_filled": _filled,
        "fmm_serial": _case(
            cm.fmm, "y ~ 1 + (1 | subject)", basis=5, random_basis=4, weights="w", residual="ar1"
        ),
        "fmm_same_time": _case(cm.fmm, "y ~ x + (1 | subject)", basis=5),
        "fmm_bootstrap": lambda _: fitted("fmm_filled").bootstrap(8, refit=False),
        "mfpca": _case(cm.mfpca, "y ~ condition", group="subject", n_components=2),
        "components_bootstrap": lambda _: fitted("mfpca").bootstrap(3),
        "factor_model": _case(cm.factor_model, "y + x", prior=cm.GaussianPrior(5, 2), **_SAMPLER),
        "factor_learned": _case(cm.factor_model, "y", **_SAMPLER),
        "power": lambda _: cm.power(fitted("fosr"), "condition", n=[8], studies=20),
    },
    "single": {
        "fosr_surfaces": _case(cm.fosr, "y ~ s(age, k=4) + ff(x, k=4)", basis=cm.Wavelet(8)),
        "cross_validation": lambda _: cm.cross_validate(fitted("kernel"), folds=3),
        "kernel": _case(cm.concurrent, "y ~ x", method="kernel"),
        "sofr_peaks": _case(cm.sofr, "age ~ x"),
    },
    "thinning": {
        "fosr_compared": _compared,
        "sofr": _case(cm.sofr, "age ~ y", basis=4),
        "fpca": _case(cm.fpca, "y", n_components=1),
        "fpca_moments": _case(cm.fpca, "y", n_components=1, method="moments"),
    },
    "peaks": {
        "register": _case(cm.register, "y"),
        "register_shift": _case(cm.register, "y", warp="shift"),
        "register_landmarks": _case(cm.register, "y", landmarks="event"),
    },
    "crossed": {
        "fosr_binomial": _case(cm.fosr, "hit ~ condition", family="binomial", basis=5),
        "fmm_crossed": _case(cm.fmm, "z ~ 1 + (1 | subject) + (1 | item)", basis=5),
        "fmm_poisson": _case(cm.fmm, "y ~ 1 + (1 | subject)", family="poisson", basis=4),
    },
}
CASES = {name: source for source, own in _BY_DATA.items() for name in own}


@cache
def fitted(name):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cm.CurvemixWarning)
        return _BY_DATA[CASES[name]][name](data(CASES[name]))


def answers(fit, name):
    """Every table, which has the tests; and predictions and covariances that no table has."""
    found = fit._tables_without_curves()
    if isinstance(fit, cm.RegistrationResult):
        found["transform"] = fit.transform(data(CASES[name])[:2]).aligned.to_long()
    if hasattr(fit, "predict"):
        found["predict"] = fit.predict(data(CASES[name])[[0, 9]], level=0.8)
    if hasattr(fit, "vcov"):
        found["vcov"] = fit.vcov(grid=[0.123, 0.3])
    return found


def numbers(table):
    """The numbers in some evenly spread rows."""
    rows = np.linspace(0, len(table) - 1, min(len(table), _KEPT_ROWS)).astype(int)
    return table.select_dtypes(["number", "bool"]).iloc[rows].to_numpy(float).ravel()


def write_kept_files():
    (folder := KEPT / str(VERSION)).mkdir(parents=True, exist_ok=True)
    for name in CASES:
        if not (path := folder / f"{name}.curvemix").exists():
            print(fitted(name).save(path))
            lines = [
                f"{json.dumps(key)}: {json.dumps([float(f'{v:.9g}') for v in numbers(table)])}"
                for key, table in answers(fitted(name), name).items()
            ]
            path.with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    write_kept_files()
