"""The test of a whole curve beside MNE's cluster test, and a whole analysis of sparse curves."""

from functools import partial
from importlib.util import find_spec

import numpy as np

import curvemix as cm
from validation import r_data, shapes
from validation.benchmarks import timing
from validation.benchmarks.timing import Benchmark, timed

BUDGET = 0.05


def beside_mne(n_curves, n_points):
    if find_spec("mne") is None:
        raise timing.Skipped("MNE is not installed: pip install mne")
    from mne.stats import permutation_cluster_1samp_test

    rng, t = np.random.default_rng(0), np.linspace(0, 1, n_points)
    y = shapes.drift(rng, n_curves, t) + rng.normal(0, 0.5, (n_curves, n_points))
    y += 4 / np.sqrt(n_curves) * shapes.bell(t, 0.5, 0.1)

    def ours():
        # Fitted afresh, and untimed, so that nothing is left from an earlier test.
        fit = cm.fosr("y ~ 1", cm.Curves.from_arrays({"y": y}, t))
        return timed(partial(fit.test, "Intercept"))()

    theirs = partial(permutation_cluster_1samp_test, y, n_permutations=1000, verbose=False)
    theirs()  # With Numba, the first call compiles.
    return ours, timed(theirs)


def content():
    data = r_data.content()

    def ours():
        fit = cm.fosr("zlen ~ ma1fe0", data)
        return fit.coef(), fit.test("ma1fe0")

    return timed(ours), lambda: BUDGET


BENCHMARKS = [
    *(
        Benchmark(
            f"test, {n} curves x {m:,} points",
            "MNE cluster test, 1,000 permutations",
            10,
            partial(beside_mne, n, m),
        )
        for n, m in ((20, 200), (30, 500), (100, 1000))
    ),
    Benchmark("fosr with band and test, content", "a fixed budget", 1, content, cost=True),
]
R_PACKAGES = ["refund"]

if __name__ == "__main__":
    timing.main(__doc__, BENCHMARKS, R_PACKAGES)
