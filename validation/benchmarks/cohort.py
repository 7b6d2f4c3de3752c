"""A cohort's minute-level curves: time, memory, growth, and a file larger than memory.

    python -m validation.benchmarks.cohort [fits] [capped] [--participants 10000]

`fits` holds the data in memory (0.8 GB by default). `capped` needs Linux, and writes a float32
file of 1.2 GB by default to the temporary folder.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import tempfile
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import curvemix as cm
from curvemix.progress import Progress
from validation import markdown
from validation.benchmarks.timing import timed
from validation.calibration.study import positive

DAYS, MINUTES = 7, 1440
MOST_PRODUCTS, MOST_MEMORY, MOST_GROWTH = 10, 0.5, 12
_GRID = np.arange(MINUTES, dtype=float)
_WRITTEN_AT_ONCE = 500
_GAP = 20

Writer = Callable[[np.ndarray, pd.DataFrame], None]


def fosr(data: cm.Curves) -> int:
    """Fit, make the bands, and return the size of the basis."""
    fit = cm.fosr("y ~ age + weekend", data, cluster="subject")
    fit.coef()
    return fit.model.problem.spectrum.modes.size


def fmm(data: cm.Curves) -> int:
    fit = cm.fmm("y ~ age + weekend + (1 | subject)", data)
    fit.coef()
    return fit.model.problem.spectrum.modes.size


def mfpca(data: cm.Curves) -> int:
    """Its bands belong to single curves, so they are made for one participant's week."""
    fit = cm.mfpca("y ~ age + weekend", data, group="subject")
    fit.predict(data[:DAYS])
    return fit.model.basis.size


FITS = (fosr, fmm, mfpca)


def covariates(participants: int) -> pd.DataFrame:
    subject, day = np.divmod(np.arange(participants * DAYS), DAYS)
    age = np.random.default_rng(0).normal(size=participants)
    return pd.DataFrame({"subject": subject, "age": age[subject], "weekend": day >= 5})


def fill(y: np.ndarray, table: pd.DataFrame, transient: bool, missing: float) -> None:
    """Daily rhythms that differ between participants and days, plus noise."""
    rng, angles = np.random.default_rng(1), np.outer([1, 2, 3], 2 * np.pi * _GRID / MINUTES)
    waves = np.vstack([np.ones(MINUTES), np.sin(angles), np.cos(angles)])
    mean = 3 - 2 * waves[4] + transient * 2 * np.exp(-(((_GRID - 420) / 6) ** 2))
    sd, step = 1 / np.arange(1, len(waves) + 1), DAYS * _WRITTEN_AT_ONCE
    for start in range(0, len(y), step):
        own = table[start : start + step]
        scores = np.repeat(rng.normal(0, sd, (len(own) // DAYS, len(sd))), DAYS, axis=0)
        scores += rng.normal(0, 0.7 * sd[::-1], scores.shape)
        scores[:, 1:3] += 0.3 * own[["age", "weekend"]].to_numpy(float)
        y[start : start + step] = mean + scores @ waves + rng.standard_normal((len(own), MINUTES))
        if missing:
            y[start : start + step].reshape(len(own), -1, _GAP)[
                rng.random((len(own), MINUTES // _GAP)) < missing
            ] = np.nan


def _extra_bytes(work: Callable[[], object]) -> int:
    """The peak of what Python and numpy allocate."""
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def _verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def measure_fits(participants: int, repeats: int, write: Writer) -> list[dict[str, Any]]:
    table = covariates(participants)
    y = np.empty((len(table), MINUTES))
    write(y, table)
    data, rows = cm.Curves.from_arrays({"y": y}, _GRID, table), []
    tenth = data[: participants // 10 * DAYS]
    with threadpool_limits(1), Progress("Cohort", len(FITS) * repeats) as step:
        for fit in FITS:
            size = fit(data)
            basis = np.random.default_rng(0).normal(size=(MINUTES, size))
            works = partial(fit, data), partial(np.matmul, y, basis), partial(fit, tenth)
            times = []
            for _ in range(repeats):
                # In turn, so that a change in the machine's load falls on all.
                times.append([timed(work)() for work in works])
                step()
            whole, product, small = np.min(times, axis=0)
            ratios = whole / product, _extra_bytes(works[0]) / y.nbytes, whole / small
            limits = MOST_PRODUCTS, MOST_MEMORY, MOST_GROWTH
            rows.append(
                {
                    "Fit": fit.__name__,
                    "Participants": participants,
                    "Basis": size,
                    f"Seconds, best of {repeats}": f"{whole:.3g}",
                    f"Over one product (at most {MOST_PRODUCTS})": f"{ratios[0]:.1f}",
                    f"Extra memory over input (at most {MOST_MEMORY})": f"{ratios[1]:.2f}",
                    f"Over a tenth of the data (at most {MOST_GROWTH})": f"{ratios[2]:.1f}",
                    "Verdict": _verdict(bool(np.less_equal(ratios, limits).all())),
                }
            )
    return rows


def _under_cap(path: Path, cap: int, work: Callable[[cm.Curves], object]) -> float | None:
    """Seconds, or None if memory ran out. The cap is on the whole process, file mappings aside."""
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    y = np.load(path, mmap_mode="r")
    data = cm.Curves.from_arrays({"y": y}, _GRID, covariates(len(y) // DAYS))
    try:
        return timed(partial(work, data))()
    except MemoryError:
        return None


def _load(path: Path, data: cm.Curves) -> None:
    np.load(path)


def measure_capped(participants: int, share: float, write: Writer) -> list[dict[str, Any]]:
    """Each fit in a fresh process. Loading the file must fail there, or the cap shows nothing."""
    table, rows = covariates(participants), []
    with tempfile.TemporaryDirectory() as folder, Progress("Capped", len(FITS) + 1) as step:
        path = Path(folder, "y.npy")
        y = np.lib.format.open_memmap(path, "w+", np.float32, (len(table), MINUTES))
        write(y, table)
        y.flush()
        cap = int(share * y.nbytes)
        works = {"np.load, which must fail": partial(_load, path)} | {f.__name__: f for f in FITS}
        for name, work in works.items():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
                seconds = child.submit(_under_cap, path, cap, work).result()
            rows.append(
                {
                    "Task": name,
                    "File, MB": round(y.nbytes / 1e6),
                    "Cap, MB": round(cap / 1e6),
                    "Seconds": "out of memory" if seconds is None else f"{seconds:.3g}",
                    "Verdict": _verdict((seconds is not None) == (work in FITS)),
                }
            )
            step()
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help="fits or capped; by default, both")
    parser.add_argument("--participants", type=positive, default=10_000)
    parser.add_argument("--file-participants", type=positive, default=30_000)
    parser.add_argument("--cap", type=float, default=0.8, help="as a share of the file")
    parser.add_argument("--repeats", type=positive, default=3)
    parser.add_argument("--transient", action="store_true", help="a peak that needs a large basis")
    parser.add_argument("--missing", type=float, default=0, help=f"share lost in runs of {_GAP}")
    options = parser.parse_args()
    write = partial(fill, transient=options.transient, missing=options.missing)
    runs = {
        "fits": partial(measure_fits, options.participants, options.repeats),
        "capped": partial(measure_capped, options.file_participants, options.cap),
    }
    if not set(options.parts) <= set(runs):
        parser.error("the parts are fits and capped")
    # Each BLAS thread of a child would take a buffer from under its cap.
    os.environ.update(OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    # Arrow's own allocator reserves address space that it never uses, and the cap counts that.
    os.environ["ARROW_DEFAULT_MEMORY_POOL"] = "system"
    rows = []
    for part in options.parts or runs:
        rows += (own := runs[part](write))
        print(markdown.table(own), end="\n\n", flush=True)
    print(f"Curves of {MINUTES:,} minutes, {DAYS} a participant. One thread. {markdown.machine()}")
    raise SystemExit(any(row["Verdict"] != "met" for row in rows))


if __name__ == "__main__":
    main()
