"""The jobs that statsmodels also does, on its fastest route: arrays made beforehand."""

import warnings
from functools import partial

import numpy as np

import curvemix as cm
from validation.benchmarks import inputs, timing
from validation.benchmarks.timing import Benchmark, timed


def long_arrays(data, basis):
    """The response, participant, and the basis for the intercept and the condition, per point."""
    x = np.column_stack([np.ones(len(data)), data.covariates["condition"].to_numpy(float)])
    subject = data.covariates["subject"].factorize()[0]
    return data.values("y").ravel(), np.repeat(subject, len(data.grid)), np.kron(x, basis)


def fixed_basis(fit, t):
    return fit.model.problem.spectrum.modes.parent.evaluate(t)


def check(name, ours, theirs, tolerance):
    if not np.abs(np.subtract(ours, theirs)).max() < tolerance:
        raise RuntimeError(f"The two fits differ in their {name}.")


def mixed_lm():
    from statsmodels.api import MixedLM

    data = inputs.study("small")
    classic = {"smoothing": 0, "covariance": "unstructured", "residual": "white", "reml": False}
    ours = partial(cm.fmm, "y ~ condition + (1 | subject)", data, basis=6, **classic)
    fit = ours()
    y, subject, x = long_arrays(data, fixed_basis(fit, data.grid))
    # Orthonormal, which shortens the peer's search.
    random = np.linalg.qr(fit.covariance["subject"].basis(data.grid))[0] * np.sqrt(len(data.grid))
    z = np.tile(random, (len(data), 1))

    def theirs():
        with warnings.catch_warnings(action="ignore"):
            check(
                "likelihood", fit.log_likelihood, MixedLM(y, x, subject, z).fit(reml=False).llf, 1
            )

    return timed(ours), timed(theirs)


def clustered(data, family):
    import statsmodels.api as sm

    data = data()
    options = {"basis": 10, "smoothing": 0, "cluster": "subject", "family": family}
    ours = partial(cm.fosr, inputs.FIXED, data, **options)
    fit = ours()
    basis, estimate = fixed_basis(fit, data.grid), fit.coef(data.grid)["estimate"].to_numpy()
    y, subject, x = long_arrays(data, basis)
    model = sm.OLS if family == "gaussian" else partial(sm.GLM, family=sm.families.Binomial())

    def theirs():
        found = model(y, x).fit(cov_type="cluster", cov_kwds={"groups": subject}).params
        check("coefficients", estimate, (found.reshape(2, -1) @ basis.T).ravel(), 1e-3)

    return timed(ours), timed(theirs)


def binary():
    return cm.simulate.crossed(40, 30, 80, family="binomial", seed=44).data


BENCHMARKS = [
    Benchmark(f"fmm, classic, {inputs.label('small')}", "statsmodels MixedLM", 2, mixed_lm),
    Benchmark(
        f"fosr, unpenalised, clustered, {inputs.label('many short curves')}",
        "statsmodels OLS",
        2,
        partial(clustered, partial(inputs.study, "many short curves"), "gaussian"),
    ),
    Benchmark(
        "fosr, unpenalised, clustered, binary (40 x 30 x 80)",
        "statsmodels GLM",
        2,
        partial(clustered, binary, "binomial"),
    ),
]
R_PACKAGES = []

if __name__ == "__main__":
    timing.main(__doc__, BENCHMARKS, R_PACKAGES)
