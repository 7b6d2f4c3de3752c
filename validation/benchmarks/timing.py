"""What the benchmarks share: one thread, peers in turn within one run, and the best of n."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import perf_counter

from threadpoolctl import threadpool_limits

from curvemix import DependencyError
from curvemix.compare import r_versions, session
from curvemix.progress import Progress
from validation import markdown
from validation.calibration.study import positive

_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")

Timer = Callable[[], float]
"""Does the work once, and returns the seconds that count."""


@dataclass(frozen=True)
class Benchmark:
    """One task. `prepare` makes its data, untimed, and returns our timer and the peer's."""

    name: str
    peer: str
    target: float
    """The least acceptable ratio of the peer's time to ours."""
    prepare: Callable[[], tuple[Timer, Timer]]


def timed(work: Callable[[], object]) -> Timer:
    """A timer for Python code."""

    def timer() -> float:
        start = perf_counter()
        work()
        return perf_counter() - start

    return timer


def main(description: str, benchmarks: Sequence[Benchmark], packages: Sequence[str]) -> None:
    """Print the table, and exit with status 1 if a target was missed."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", help="part of a task's name; by default, every task")
    parser.add_argument("--repeats", type=positive, default=5, help="runs of each side")
    options = parser.parse_args()
    chosen = [b for b in benchmarks if any(word in b.name for word in options.names or [""])]
    if not chosen:
        parser.error("no task has such a name")
    # R reads these when it starts.
    os.environ.update(dict.fromkeys(_THREADS, "1"))
    session.stop()
    try:
        versions = r_versions(packages)
    except DependencyError as error:
        raise SystemExit(str(error)) from None
    rows = [_measure(benchmark, options.repeats) for benchmark in chosen]
    print(markdown.table(rows))
    print(f"\nBest of {options.repeats}, one thread. {markdown.machine(versions)}")
    raise SystemExit(any(row["Verdict"] != "met" for row in rows))


def _measure(benchmark: Benchmark, repeats: int) -> dict[str, str]:
    timers, times = benchmark.prepare(), []
    with threadpool_limits(1), Progress(benchmark.name, repeats) as step:
        for _ in range(repeats):
            # In turn, so that a change in the machine's load falls on both.
            times.append([timer() for timer in timers])
            step()
    ours, theirs = map(min, zip(*times, strict=True))
    return {
        "Task": benchmark.name,
        "curvemix, s": f"{ours:.3g}",
        "Peer": benchmark.peer,
        "Peer, s": f"{theirs:.3g}",
        "Ratio": f"{theirs / ours:.1f}",
        "Target": f"{benchmark.target:g}",
        "Verdict": "met" if theirs / ours >= benchmark.target else "MISSED",
    }
