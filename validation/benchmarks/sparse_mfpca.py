"""mfpca on sparse curves, from the container to the scores, beside eyetrajectoriespy."""

from functools import partial
from importlib.util import find_spec

import curvemix as cm
from validation.benchmarks import timing
from validation.sparse_scenarios import SCENARIOS, fit_trajectories, trajectories


def timers(name, ranks_given):
    scenario = SCENARIOS[name]
    study = scenario.draw(0)
    curves, ranks = study.curves(), scenario.ranks if ranks_given else None

    def ours():
        fit = cm.mfpca("y", curves, group="subject", n_components=ranks)
        return [(v.covariance, v.eigenfunctions, v.scores) for v in (fit.between, fit.within)]

    return timing.timed(ours), timing.timed(
        partial(fit_trajectories, trajectories(study), scenario)
    )


BENCHMARKS = [
    timing.Benchmark(f"{name}, {task}", "eyetrajectoriespy", target, partial(timers, name, given))
    for name in ("balanced", "unbalanced")
    for task, given, target in [("automatic", False, 5), ("ranks given", True, 20)]
]
R_PACKAGES = []

if __name__ == "__main__":
    if not find_spec("eyetrajectoriespy"):
        raise SystemExit("The peer is missing: pip install eyetrajectoriespy")
    timing.main(__doc__, BENCHMARKS, R_PACKAGES)
