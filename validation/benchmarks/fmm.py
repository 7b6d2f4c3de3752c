"""fmm and its bootstrap, beside lmer and eyetrajectoriespy."""

import sys
import warnings
from importlib.util import find_spec

import numpy as np

import curvemix as cm
from validation.benchmarks import timing
from validation.calibration.fmm_singular import MODELS
from validation.lmer_peers import peer
from validation.r_data import dti_arrays

FORMULA = "y ~ condition + (1 + condition | subject)"


def classic_study():
    """The arrays of 40 participants x 8 trials x 30 points, and our fit from them."""
    data = cm.simulate.fmm(40, 8, 30, trial_sd=0).data
    y, t, table = data.values("y"), data.grid, data.covariates[["subject", "condition"]]

    def fit():
        return cm.fmm(FORMULA, cm.Curves.from_arrays({"y": y}, t, table), **MODELS["classic"])

    return y, t, table, fit


def classic_lmer():
    y, t, table, fit = classic_study()
    ours = fit()
    arguments = {
        "subject": table["subject"].to_numpy(),
        "slope": table["condition"].to_numpy(float),
        "fixed": ours.model.problem.spectrum.modes.parent.evaluate(t),
        # The same model in an orthonormal basis, where lmer's search is far shorter.
        "random": np.linalg.qr(ours.covariance["subject"].basis(t))[0] * np.sqrt(len(t)),
    }

    def lmer():
        theirs = peer("lmer_classic", y=y, **arguments)
        if not -1e-4 < theirs["criterion"] - ours.criterion < 1:
            raise SystemExit(f"The criteria differ: {ours.criterion}, {theirs['criterion']}.")
        return theirs["seconds"]

    return timing.timed(fit), lmer


def classic_eyetrajectoriespy():
    import eyetrajectoriespy as eye

    y, t, table, fit = classic_study()
    ids = tuple(map(str, range(len(y))))
    curves = eye.TrajectorySet(t, y[..., None], ids, ("y",), table[["subject"]].astype(str))
    design = table[["condition"]].astype(float).assign(curve_id=ids)

    def theirs():
        with warnings.catch_warnings(action="ignore"):
            eye.fit_functional_mixed_effects_regression(
                curves,
                design,
                ["condition"],
                participant_column="subject",
                dimension="y",
                random_slope_predictor="condition",
            )

    return timing.timed(fit), timing.timed(theirs)


def bootstrap():
    fit, lmer = classic_study()[-1](), classic_lmer()[1]
    return timing.timed(lambda: fit.bootstrap(1000, refit=True)), lambda: 10 * lmer()


def dti():
    cca, table = dti_arrays(first_visits=False)
    table, t = table[["ID", "case", "sex"]], np.linspace(0, 1, cca.shape[1])
    formula = "y ~ case + sex + (1 | ID)"
    numeric = table.assign(sex=table["sex"] == "female")
    columns = {name: column.to_numpy(float) for name, column in numeric.items()}

    def loop():
        return peer("lmer_by_point", y=cca, table=columns, formula=formula)["seconds"]

    def ours():
        return cm.fmm(formula, cm.Curves.from_arrays({"y": cca}, t, table)).coef()

    return timing.timed(ours), loop


CLASSIC = "classic model, 40 x 8 x 30"
BENCHMARKS = [
    timing.Benchmark(CLASSIC, "lmer", 100, classic_lmer),
    timing.Benchmark("its bootstrap, 1,000 full refits", "10 lmer fits", 1, bootstrap),
    timing.Benchmark("DTI, all visits, with bands", "lmer at each of 93 points", 50, dti),
]
if find_spec("eyetrajectoriespy"):
    BENCHMARKS.insert(
        1, timing.Benchmark(CLASSIC, "eyetrajectoriespy", 40, classic_eyetrajectoriespy)
    )
else:
    print("eyetrajectoriespy is not installed, so its row is left out.", file=sys.stderr)
R_PACKAGES = ["lme4", "refund"]

if __name__ == "__main__":
    timing.main(__doc__, BENCHMARKS, R_PACKAGES)
