"""Which curves belong to the same independent unit."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from curvemix.data import Curves
from curvemix.errors import ModelError, OptionError, first_few
from curvemix.linalg.chunks import map_chunks
from curvemix.linalg.regressors import Points
from curvemix.terms.columns import Grouping, column_names, require_covariates
from curvemix.terms.design import Design, Extras

_WHO = (
    "(subject|subj|sub|sbj|participant|ppt|pp|patient|person|individual|volunteer|respondent|user"
    "|child|infant|baby|athlete|speaker|animal|mouse|rat|monkey)s?"
)
_LABEL = "(id|identifier|name|code|label|number|num|nr|no|index|idx)"
# Matched against a whole name without its separators, so `subject_age` and `valid` are not taken.
_PARTICIPANT = re.compile(f"{_WHO}{_LABEL}?|id{_WHO}|(p|s|pt|usubj)?id")

_BINS = 8  # wide enough to average noise away, and enough to tell shapes apart
_CLEAR = 0.1  # a smaller intraclass correlation is no plain resemblance, however significant
_Z = 3.29  # chance exceeds it once in 2,000, and there are usually two columns to try


@dataclass(frozen=True, eq=False)
class Units:
    """The independent units.

    Attributes:
        name: The column that names them, several joined by ``:``, or ``"curve"``.
        codes: (n_used,) unit of each curve, from 0 to `count` - 1.
        count: How many there are.
        found: Whether the column was chosen by its name, and not by the user.
        asked: The columns that the user named, from which R makes its own units.
    """

    name: str
    codes: np.ndarray
    count: int
    found: bool = False
    asked: tuple[str, ...] = ()


def find_units(
    design: Design, cluster: str | Sequence[str] | bool | None, option: str = "cluster"
) -> Units:
    """The outermost random factor, the groups of `cluster`, the participants, or the curves.

    False declares the curves independent. `option` is what messages call `cluster`.
    """
    units = _units(design, cluster, option)
    if cluster is None or isinstance(cluster, bool | np.bool_):
        return units
    return replace(units, asked=(cluster,) if isinstance(cluster, str) else tuple(cluster))


def _units(design: Design, cluster: str | Sequence[str] | bool | None, option: str) -> Units:
    if isinstance(cluster, bool | np.bool_) and cluster:
        raise OptionError(
            f'{option}=True does not say which curves belong together. Give {option}="subject", '
            f"with your column's name, or {option}=False if the curves are independent."
        )
    if design.random:
        outer = min(design.random, key=lambda factor: len(factor.levels))
        return Units(outer.factor, outer.codes, len(outer.levels))
    if cluster is None:
        if name := _participants(design, option):
            codes, levels = group_codes(design, name)
            return Units(name, codes, len(levels), found=True)
        _refuse_resemblance(design, option)
    elif not isinstance(cluster, bool | np.bool_):
        codes, levels = group_codes(design, cluster)
        return Units(cluster if isinstance(cluster, str) else ":".join(cluster), codes, len(levels))
    return Units("curve", np.arange(len(design.rows)), len(design.rows))


def unit_column(data: Curves) -> str | None:
    """The column that names the participants, if one clearly does."""
    return _outermost(_candidates(data, slice(None)))


def group_codes(design: Design, name: str | Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The group of each used curve, and the groups' labels in order of first appearance.

    Several columns are crossed, with labels such as ``"a:1"``.
    """
    names = column_names(name)
    if not names:
        raise OptionError("Name at least one grouping column.")
    require_covariates(design.data, names)
    grouping = Grouping.of(design.data, names, design.rows)
    return grouping.codes, grouping.levels()


def likely_units(data: Curves, rows: np.ndarray, groupings: Sequence[Sequence[str]]) -> np.ndarray:
    """Before there is a design: codes of the coarsest grouping, any participants, or curves."""
    codes = [Grouping.of(data, own, rows).codes for own in groupings]
    codes = codes or [own - own.min() for own in _candidates(data, rows).values()]
    return min(codes, key=np.max, default=np.arange(len(rows)))


def _participants(design: Design, option: str) -> str | None:
    # In `y ~ patient`, a column of two values names the groups to compare. So does a column that
    # is all the formula holds.
    candidates = {
        name: codes
        for name, codes in _candidates(design.data, design.rows).items()
        if name not in design.covariates or (codes.max() > 1 and len(design.covariates) > 1)
    }
    name = _outermost(candidates)
    if candidates and name is None:
        raise ModelError(
            f"The columns {first_few(map(repr, candidates))} are each named like a participant, "
            "but none contains the others, so the independent units are unclear. Name them, as in "
            f'{option}="{next(iter(candidates))}", or give {option}=False if the curves are '
            "independent.",
            code="ambiguous_units",
        )
    return name


def _candidates(data: Curves, rows: np.ndarray | slice) -> dict[str, np.ndarray]:
    table = data.covariates
    names = [
        name
        for name in table.columns
        if _PARTICIPANT.fullmatch(re.sub(r"[\W_]", "", name.lower()))
        and pd.api.types.infer_dtype(table[name]) != "boolean"
    ]
    return _repeating(table, names, rows)


def _repeating(
    table: pd.DataFrame, names: Iterable[str], rows: np.ndarray | slice
) -> dict[str, np.ndarray]:
    """Codes, -1 where missing, of the columns that put some curves together but not all."""
    coded = {name: pd.factorize(table[name].iloc[rows])[0] for name in names}
    return {name: own for name, own in coded.items() if 1 < own.max() + 1 < (own >= 0).sum()}


def _outermost(candidates: dict[str, np.ndarray]) -> str | None:
    """The column in which all the others nest; of equivalent ones, the most complete."""

    def nests(inner: np.ndarray, outer: np.ndarray) -> bool:
        known = (inner >= 0) & (outer >= 0)
        home = np.empty(inner.max() + 1, dtype=outer.dtype)
        home[inner[known]] = outer[known]
        return bool((home[inner[known]] == outer[known]).all())

    outer = [
        name
        for name, codes in candidates.items()
        if all(nests(other, codes) for other in candidates.values())
    ]
    return min(outer, key=lambda name: np.count_nonzero(candidates[name] < 0), default=None)


def _refuse_resemblance(design: Design, option: str) -> None:
    names = design.data.curve_columns
    columns = _repeating(design.data.covariates, names, design.rows) if len(names) > 1 else {}
    if not columns:
        return
    residuals, seen = _binned_residuals(design)
    found = {name: _correlation(codes, residuals, seen) for name, codes in columns.items()}
    name = max(found, key=found.__getitem__)
    if found[name] > _CLEAR:
        raise ModelError(
            f"Curves that share a value of {name!r} resemble each other beyond what the formula "
            f"explains (intraclass correlation {found[name]:.2f}), so taking them as independent "
            f'would overstate the evidence. Give {option}="{name}" if it names the independent '
            f"units, add it to the formula if it is a condition, or give {option}=False if the "
            "curves are independent.",
            code="unnamed_units",
        )


def _bin_sums(
    edges: np.ndarray, blocks: Iterable[tuple[Points, Extras]]
) -> Iterator[tuple[slice | np.ndarray, np.ndarray]]:
    """(variable, curve, bin) sums of 1, the channels, any extras, the time and the response."""
    for (rows, times, y, channels), extras in blocks:
        seen = ~np.isnan(y)
        cells = (_BINS * np.arange(len(y))[:, None] + np.searchsorted(edges, times))[seen]
        variables = [v for v in (np.ones(1), *channels, *extras, times, y) if v is not None]
        sums = [
            np.bincount(cells, np.broadcast_to(v, y.shape)[seen], _BINS * len(y)) for v in variables
        ]
        yield rows, np.reshape(sums, (len(sums), len(y), _BINS))


def _binned_residuals(design: Design) -> tuple[np.ndarray, np.ndarray]:
    """(curve, bin) residuals of the curves' means in each bin, and where there are any."""
    edges = np.linspace(*design.data.domain, _BINS + 1)[1:-1]
    sums = np.zeros((3 + len(design.channels) + len(design.extras), len(design.rows), _BINS))
    for rows, own in map_chunks(partial(_bin_sums, edges), design.points()):
        sums[:, rows] = own
    seen, residuals = sums[0] > 0, np.zeros(sums.shape[1:])
    for b in np.flatnonzero(seen.any(axis=0)):
        rows = seen[:, b]
        means = (sums[:, rows, b] / sums[0, rows, b]).T
        # Time is a regressor too: curves seen in the same part of a bin share the mean's trend.
        columns = design.x[rows] * means[:, design.channel_of()]
        x = np.hstack([columns, means[:, 1 + len(design.channels) : -1]])
        x, y = x - x.mean(axis=0), means[:, -1] - means[:, -1].mean()
        x = x[:, x.any(axis=0)]
        x /= np.linalg.norm(x, axis=0)
        left = y - x @ np.linalg.lstsq(x, y)[0]
        # What an exact fit leaves is rounding, which is alike in curves with equal covariates.
        residuals[rows, b] = left * (left @ left > np.finfo(float).eps * (y @ y))
    return residuals, seen


def _correlation(codes: np.ndarray, residuals: np.ndarray, seen: np.ndarray) -> float:
    """The intraclass correlation, or 0 if chance explains it.

    The sum of products over pairs in a group is compared with its distribution when the curves'
    signs are flipped, by the Cornish-Fisher expansion. Unlike an F test, that allows for heavy
    tails and unequal variances.
    """

    def by_group(values: np.ndarray) -> np.ndarray:
        return np.stack([np.bincount(codes, column) for column in values.T], axis=-1)

    own = (residuals**2).sum(axis=1)
    total = (by_group(residuals) ** 2).sum() - own.sum()
    # Traces of powers of the matrix of those products, without forming it.
    grams = np.stack([by_group(residuals * column[:, None]) for column in residuals.T], axis=1)
    weighted = np.stack([by_group(residuals * (own * c)[:, None]) for c in residuals.T], axis=1)
    second = (grams**2).sum() - (own**2).sum()
    third = (grams @ grams * grams).sum() - 3 * (grams * weighted).sum() + 2 * (own**3).sum()
    most = ((by_group(seen)[codes] - 1) * residuals**2).sum()
    if min(second, most) <= 0:  # no two curves of a group have residuals in the same bin
        return 0.0
    variance, cumulant = 2 * second, 8 * third
    chance = _Z * np.sqrt(variance) + (_Z**2 - 1) / 6 * cumulant / variance
    return float(total / most) if total > chance else 0.0
