"""One pass before a fit: count the points, and refuse codes and angles that pass as values."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from curvemix.data.columns import MOST_NUMERIC_LABELS
from curvemix.errors import DataError
from curvemix.linalg.blocks import Block
from curvemix.linalg.chunks import map_chunks

# Typical values come from a sample of curves. A suspect is then checked against every curve.
SAMPLE_CELLS, SAMPLE_CURVES, STRETCH = 2**13, 16, 16
# A value seen fewer times is an outlier, and not a code.
FEWEST_CODES = 3
# A code is this many widths of the other values away from them: about 6 SDs from a normal mean.
FAR = 0.75
# A floor, a ceiling or an outlier is that far from rough curves too, so there a value that is
# unlike a code needs more.
FAR_IF_UNLIKE = 10
# Below a positive signal less will do, if the fall is that of this many ordinary steps.
FAR_IF_SUDDEN, SUDDEN = 0.4, 10
# Zeros are values if they are this common, or if the other whole numbers reach below this.
COMMON_ZEROS, SMALL_COUNT = 0.3, 100
# A turn and a half turn, as the user would write them.
PERIODS = {"360": 360.0, "2 * np.pi": 2 * np.pi, "180": 180.0, "np.pi": np.pi}

Read = Callable[[], Iterator[Block]]


@dataclass
class Survey:
    """What the pass keeps of one variable."""

    lo: float = np.inf
    hi: float = -np.inf
    sample: list[np.ndarray] = field(default_factory=list)


def survey(
    blocks: Iterator[Block], lengths: np.ndarray, n_variables: int
) -> tuple[np.ndarray, list[Survey]]:
    """Each curve's points with every variable observed, and a survey of each variable."""
    wanted = max(SAMPLE_CURVES / len(lengths), SAMPLE_CELLS / lengths.sum())
    # Steps of the golden ratio spread evenly, and keep step with no design.
    sampled = np.arange(len(lengths)) * (np.sqrt(5) - 1) / 2 % 1 < wanted
    counts, surveys = lengths.copy(), [Survey() for _ in range(n_variables)]
    for rows, observed, parts in map_chunks(partial(_survey, sampled), blocks):
        if observed is not None:
            counts[rows] = observed
        for whole, part in zip(surveys, parts, strict=True):
            whole.lo, whole.hi = np.fmin(whole.lo, part.lo), np.fmax(whole.hi, part.hi)
            whole.sample += part.sample
    return counts, surveys


def _survey(
    sampled: np.ndarray, blocks: Iterable[Block]
) -> Iterator[tuple[slice | np.ndarray, np.ndarray | None, list[Survey]]]:
    for rows, _, variables in blocks:
        parts, gaps = [], None
        for values in variables:
            if np.isnan(lo := values.min()):
                gaps = np.isnan(values) if gaps is None else gaps | np.isnan(values)
                lo = np.fmin.reduce(values, axis=None)
            own = _stretches(values[sampled[rows]])
            parts.append(Survey(lo, np.fmax.reduce(values, axis=None), [own] * bool(len(own))))
        yield rows, None if gaps is None else (~gaps).sum(axis=1, dtype=np.int32), parts


def _stretches(curves: np.ndarray) -> np.ndarray:
    """Long curves as evenly spread stretches, each ending in a gap so that steps stay true."""
    every = -(-curves.shape[1] * SAMPLE_CURVES // SAMPLE_CELLS)
    if every > 1:
        curves = curves[:, np.arange(curves.shape[1]) // STRETCH % every == 0]
        curves[:, STRETCH - 1 :: STRETCH] = np.nan
    return curves


def refuse_codes(name: str, found: Survey, read: Read) -> None:
    """Refuse a least or greatest value that is repeated, and stands far from all the others."""
    if not found.lo < found.hi:
        return
    distinct = np.unique(np.concatenate([part.ravel() for part in found.sample]))
    distinct = distinct[~np.isnan(distinct)]
    for code in (found.lo, found.hi):
        others = distinct[distinct != code]
        if len(others) < 2:  # binary data, and square waves
            continue
        # The edges of a blink leave a few values on the way down to its code.
        trim = len(others) // 100
        lo, hi = others[trim], others[-1 - trim]
        edge = lo if code == found.lo else hi
        if not _is_far(code, abs(code - edge), hi - lo, others, found.sample):
            continue
        count = sum(map_chunks(partial(_count, code), read()))
        if count < FEWEST_CODES:
            continue
        tallies = list(map_chunks(partial(_tally, code, edge), read()))
        curves, near = sum(tally[0] for tally in tallies), sum(tally[1] for tally in tallies)
        kinds = np.unique(np.concatenate([tally[2] for tally in tallies]))
        # Values crowd towards a floor or ceiling. Beside a code there are at most other codes.
        crowded = near > count / 10 and (len(kinds) > 2 or len(others) <= MOST_NUMERIC_LABELS)
        shared = curves > 1 or _like_a_code(code)  # one curve may rest at any value
        if shared and not crowded:
            single = np.float32(code) if abs(code) < 1e38 and np.float32(code) == code else code
            text = str(single).removesuffix(".0")
            raise DataError(
                f"{name!r} is exactly {text} at {count:,} points, far from its other values (about "
                f"{lo:.3g} to {hi:.3g}). If that is a code for a blink or a lost value, read the "
                f"data with missing={text} (--missing {text}), or use data.with_missing({text}). "
                f"If it is real, use data.as_recorded({name!r}) (--as-recorded {name}).",
                code="missing_code",
            )


def _like_a_code(value: float) -> bool:
    """Whether people and programs write this for no value: 0, -1, 99, 888, -999.9, 255, 1e8."""
    whole = value % 1 == 0 and (value <= 0 or value + 1 in (2**8, 2**15, 2**16))
    return bool(whole or abs(value) >= 1e8 or re.fullmatch(r"-?[789]+(\.9+)?", f"{value:g}"))


def _is_far(
    code: float, gap: float, width: float, others: np.ndarray, sample: list[np.ndarray]
) -> bool:
    below_a_signal = code <= 0 < others[len(others) // 100]
    if gap <= (FAR_IF_SUDDEN if below_a_signal else FAR) * width:
        return False
    if code in (0, 1, 100) and _is_baseline(code, sample):
        return False
    if len(others) <= MOST_NUMERIC_LABELS:  # a few levels have no typical spacing
        nines = re.fullmatch("-?9+", f"{code:g}")
        return code != 0 and gap >= width * (1 if nines else FAR_IF_UNLIKE)
    steps = _steps([np.where(part == code, np.nan, part) for part in sample])
    step = steps.mean() if len(steps) else np.inf
    rough = width < SUDDEN * step
    if rough and not _like_a_code(code):
        return gap > FAR_IF_UNLIKE * width
    if code == 0:
        zeros = sum((part == 0).sum() for part in sample)
        common = zeros > COMMON_ZEROS * sum((~np.isnan(part)).sum() for part in sample)
        # A tracker's whole numbers are large, and change little from one sample to the next.
        counts = not (others % 1).any() and (gap < SMALL_COUNT or rough)
        if common or step == 0 or counts:
            return False
    return gap > FAR * width or gap > SUDDEN * step


def _is_baseline(value: float, sample: list[np.ndarray]) -> bool:
    """Whether a value is only at places where every curve has it."""
    has = [(part == value, np.isnan(part)) for part in sample]
    return any(own.any() for own, _ in has) and all(
        (own | gaps)[:, own.any(axis=0)].all() for own, gaps in has
    )


def _steps(sample: list[np.ndarray]) -> np.ndarray:
    steps = np.concatenate([np.abs(np.diff(part)).ravel() for part in sample])
    return steps[~np.isnan(steps)]


def _count(code: float, blocks: Iterable[Block]) -> Iterator[int]:
    return (int(np.count_nonzero(values == code)) for _, _, (values,) in blocks)


def _tally(
    code: float, edge: float, blocks: Iterable[Block]
) -> Iterator[tuple[int, int, np.ndarray]]:
    """The curves with the code; the other values nearer to it than to `edge`; and some of those."""
    for _, _, (values,) in blocks:
        close = values[np.abs(values - code) < abs(edge - code) / 2]
        near = close[close != code]
        yield int((values == code).any(axis=1).sum()), len(near), np.unique(near)[:3]


def refuse_wrapping(name: str, found: Survey, read: Read) -> None:
    """Refuse values that fill a turn, and cross from one end to the other by ordinary steps."""
    for text, period in PERIODS.items():
        slack = period / 100
        within = any(
            start - slack <= found.lo and found.hi <= start + period + slack
            for start in (0, -period / 2)
        )
        if not within or found.hi - found.lo < 0.9 * period:
            continue
        steps = _steps(found.sample)
        if not (steps := steps[steps < period / 3]).any():
            continue
        tallies = map_chunks(
            partial(_jumps, period, found.lo, 2 * np.quantile(steps, 0.99)), read()
        )
        wraps, others = np.sum(list(tallies), axis=0)
        if wraps > 2 * others:
            raise DataError(
                f"{name!r} jumps by almost {period:.4g} in {wraps:,} place{'s' * int(wraps > 1)}, "
                f"as an angle does where it wraps. Use data.unwrap({name!r}, period={text}) "
                f"(--unwrap {name}={text.replace('np.', '').replace(' * ', '')}). If the jumps are "
                f"real, use data.as_recorded({name!r}) (--as-recorded {name}).",
                code="wrapped_angle",
            )


def _jumps(
    period: float, least: float, ordinary: float, blocks: Iterable[Block]
) -> Iterator[tuple[int, int]]:
    """Count the large steps that are ordinary on a circle, and the other large steps."""
    for _, _, (values,) in blocks:
        steps, floor = np.abs(np.diff(values)), values == least
        # A step to or from the least value tells nothing: it may be the end of a rest at zero.
        steps = steps[(steps > period / 3) & ~floor[:, 1:] & ~floor[:, :-1]]
        wraps = int(np.count_nonzero(np.abs(period - steps) < min(ordinary, period / 3)))
        yield wraps, len(steps) - wraps
