"""Settle the ranks, and run the chains."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from curvemix.errors import ModelError
from curvemix.factor.gibbs.sampler import Sampler
from curvemix.factor.options import MOST_BYTES, MOST_COEFFICIENTS, Schedule
from curvemix.factor.posterior import FactorModel
from curvemix.factor.problem import Problem
from curvemix.factor.ranks import choose_ranks
from curvemix.factor.remainder import Remainder, integrate_out
from curvemix.factor.thinning import ChannelProcess
from curvemix.progress import Progress

# Sweeps discarded, and as many kept, to find the remainders. At a given noise SD, only a process.
_PILOT = 30
# A process is fitted first, and so holds variance that is the factors'. Each refit after a pilot
# run about halves that, so these leave about a sixteenth.
_REFITS = 4


def fit_factors(
    problem: Problem, wanted: tuple[int | None, ...], schedule: Schedule, moves: bool = True
) -> FactorModel:
    """Sample the posterior, having chosen any rank that is None."""
    choosing, sampling = np.random.default_rng(schedule.seed).spawn(2)
    ranks, limits, selection = tuple(rank or 1 for rank in wanted), _limits(problem), None
    for rank, limit in zip(ranks, limits, strict=True):
        if rank > limit:
            raise ModelError(
                f"n_components={rank} is more than these curves and this basis can show: at most "
                f"{limit}. Ask for fewer, or leave it out to have it chosen."
            )
    check_size = partial(_check_size, problem, schedule)
    check_size(ranks)
    learned = problem.prior.noise_variance is None
    channels = range(len(problem.scale) if problem.thins_out else 0)
    processes = [ChannelProcess(problem, d) for d in channels]
    turns = _REFITS if processes else int(learned)

    def pilot(sampler: Sampler, step: Callable[[], None] = lambda: None) -> FactorModel:
        draws = sampler.run(_PILOT, _PILOT, step=step)
        return FactorModel(problem, sampler.ranks, schedule, draws, None)

    try:
        sums, remainders = problem.sums, {}
        if processes:
            first = Sampler(sums, problem.prior, (*ranks[:-1], 1), schedule.chains, sampling)
            remainders = _fit_processes(processes, pilot(first.start()), beside_factors=False)
            sums = integrate_out(problem.sums, remainders)
        if None in wanted:
            ranks, selection = choose_ranks(problem, sums, wanted, limits, choosing, check_size)
        sampler = Sampler(sums, problem.prior, ranks, schedule.chains, sampling, moves).start()
        with Progress("Sampling", 2 * _PILOT * turns + schedule.warmup + schedule.draws) as step:
            for _ in range(turns):
                run = pilot(sampler, step)
                remainders = _fit_processes(processes, run) if processes else run.find_remainders()
                if remainders:
                    sampler.observe(integrate_out(problem.sums, remainders))
            draws = sampler.run(schedule.warmup, schedule.draws, step=step)
        if not np.isfinite(draws.coefficients).all():
            raise np.linalg.LinAlgError
    except np.linalg.LinAlgError:
        raise ModelError(
            "The sampler met a singular system. Check that any noise_sd= and prior= are in the "
            "data's units, or use fewer components or a smaller basis=.",
            code="singular_sampler",
        ) from None
    steady = tuple(d for d, own in enumerate(processes) if not own.has_spread)
    return FactorModel(problem, ranks, schedule, draws, selection, remainders, steady=steady)


def _fit_processes(
    processes: list[ChannelProcess], pilot: FactorModel, beside_factors: bool = True
) -> dict[int, Remainder]:
    """Each channel's process, about the pilot's mean and participants."""
    factors, found = pilot.curve_factor_covariances(), {}
    for d, process in enumerate(processes):
        centres = pilot.fitted(d, sum(pilot.ranks[:-1]))
        found[d] = process.fit(centres, factors[d]) if beside_factors else process.start(centres)
    return found


def _limits(problem: Problem) -> tuple[int, ...]:
    """The largest rank that each level's covariance could have."""
    (p, n), units = problem.sums.x.shape, len(problem.sums.first)
    free = [n - p] if problem.sums.groups is None else [units - 1, n - units]
    return tuple(min(count, len(problem.scale) * problem.basis.size) for count in free)


def _check_size(problem: Problem, schedule: Schedule, ranks: tuple[int, ...]) -> None:
    (p, n), size, channels = problem.sums.x.shape, problem.basis.size, len(problem.scale)
    q = p + sum(ranks)
    if q * size > MOST_COEFFICIENTS:
        raise ModelError(
            f"{p} columns and {sum(ranks)} components on {size} basis functions make {q * size:,} "
            f"coefficients a channel; the limit is {MOST_COEFFICIENTS:,}. Use fewer terms or "
            "components, or a smaller basis=.",
            code="too_large",
        )
    stored = schedule.draws * (sum(ranks) * n + channels * q * size + q * q)
    if (needed := 8 * schedule.chains * (stored + 3 * channels * (q * size) ** 2)) > MOST_BYTES:
        raise ModelError(
            f"The draws would take {needed / 1e9:.1f} GB; the limit is {MOST_BYTES / 1e9:g}. "
            "Lower draws=, chains= or n_components=.",
            code="too_large",
        )
