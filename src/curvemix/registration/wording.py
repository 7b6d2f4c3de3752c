"""A registration in words: its summary, its answer and its methods."""

from __future__ import annotations

import numpy as np

from curvemix.output.methods import NO_SEED
from curvemix.output.sections import Section
from curvemix.output.words import listed, rounded, sample_in_words
from curvemix.registration.aligning import stays_on_grid
from curvemix.registration.fit import Registration
from curvemix.registration.reported import Reported

_UNMOVED = "The curves show no evidence of differing in timing, so every warp is the identity."


def _kind(model: Registration) -> str:
    if names := model.aligner.landmarks:
        times = map(rounded, model.aligner.scaling.outward(model.aligner.targets))
        return f"monotone cubics that take {listed(names)} to their means, {listed(list(times))}"
    return "shifts" if model.kind == "shift" else "smooth and monotone, with fixed ends"


def _spread(result: Reported) -> str:
    sd = np.nanstd(result.delays, axis=0, ddof=1)
    if result.model.kind == "shift" or not sd.any():
        return rounded(sd.max())
    where = f"{result.design.data.time_name} = {rounded(result.grid[sd.argmax()])}"
    return f"{rounded(sd.max())} at most, at {where}"


def sections(result: Reported) -> list[Section]:
    model, design = result.model, result.design
    channels = model.aligner.population.channels
    facts = {"Warps": _kind(model), "SD of the delays": _spread(result)}
    if model.evidence > 0:
        facts["Flexibility"] = f"{model.flexibility:.1f} degrees of freedom in a curve's warp"
    if model.sampled < len(design.rows):
        facts["Template and variances"] = f"from {model.sampled:,} curves, chosen at random"
    if model.n_wild:
        facts["Wild values"] = f"{model.n_wild:,}, left out of the fit but kept in .aligned"
    kept = result._n_aligned
    how = "interpolated on the grid" if stays_on_grid(design) else "moved to their aligned times"
    facts["Aligned points"] = f"{kept:,}, {how}"
    table = result.shares.assign(
        peaks_and_troughs=[len(own.template.turns) for own in channels],
        noise_sd=np.sqrt([own.noise for own in channels]) * model.aligner.scaling.spreads,
    )
    note = "Timing and height are shares of the variance between curves, noise aside."
    return [
        Section("Timing", facts, notes=[_UNMOVED] * bool(model.evidence <= 0)),
        Section("Timing and height", table=table, notes=[note]),
    ]


def answer(result: Reported) -> list[Section]:
    found = [_UNMOVED]
    if not result.model.evidence <= 0:
        found = [
            f"Of the variance between curves of {name}, noise aside, {timing:.0%} is timing and "
            f"{height:.0%} is height."
            if timing >= 0
            else f"Alignment adds {-timing:.0%} to the variance between curves of {name}, so their "
            "differences are not mainly of timing."
            for name, timing, height in result.shares.itertuples(index=False)
        ]
        found.append(f"The SD of the curves' delays is {_spread(result)}.")
    faults = " ".join(result.warnings)
    trust = [
        f"Only with care. {faults}" if faults else "The fit met no problem.",
        "Alignment assumes that the curves share one shape. Check that in the plot.",
    ]
    return [
        Section("", notes=[f"This analysis has {sample_in_words(result.design, None)}."]),
        Section("Do the curves differ in timing, or in height?", notes=found),
        Section("Can the fit be trusted?", notes=trust),
    ]


def method_sentences(model: Registration) -> list[str]:
    several, sampled = len(model.design.responses) > 1, model.sampled < len(model.design.rows)
    sentences = [
        f"The curves were registered{', with one warp for all variables' * several}. The warps "
        f"were {_kind(model)}, and were centred to average to the identity.",
        "Each curve was modelled as a spline template on its own clock, with a random height at "
        "each peak and trough, plus a smooth random drift and noise. The variances were estimated "
        "by linearised maximum likelihood (after Raket et al. 2014)"
        + f", from {model.sampled:,} curves drawn at random with a fixed seed" * sampled
        + ".",
    ]
    if model.aligner.robust:
        # Fits that were saved before format 3 have no spreads.
        rule = (
            "more than five robust SDs from their fitted curve"
            if model.aligner.population.channels[0].spreads is None
            else "classed as wild by a Gaussian and uniform mixture (Banfield and Raftery 1993)"
        )
        sentences.append(
            f"Each curve had its own level of noise. Values {rule} were left out of the fit "
            f"({model.n_wild:,} of them), and were aligned with the rest."
        )
    if model.evidence > 0:
        sentences.append(
            "The warps were random effects, predicted by their posterior modes and refitted once "
            "about those, to lessen shrinkage. In those fits, gain and level had vague priors."
        )
    elif model.evidence <= 0:
        sentences.append("The BIC favoured no warping, so every warp was the identity.")
    return [
        *sentences,
        "Aligned curves were interpolated linearly, and kept their gaps."
        if stays_on_grid(model.design)
        else "Observed points were moved to their aligned times.",
        "The fitted curves' variance was split into timing and height (Kneip and Ramsay 2008).",
        *[NO_SEED] * (not sampled),
    ]
