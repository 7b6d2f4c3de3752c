"""How many independent units reach each time, and so where a fit can claim anything."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from curvemix.linalg.blocks import Block
from curvemix.linalg.knots import UNITS_PER_SPAN
from curvemix.regression.results.curve_test import stretches_in_words

# What the other times say of a variance is worth so many degrees of freedom: with them, that of a
# lone curve has the three of the spread's prior.
_BORROWED_DF = 2


def unit_ends(
    blocks: Iterable[Block], units: np.ndarray, times: np.ndarray, domain: tuple[float, float]
) -> np.ndarray:
    """(2, unit seen) sorted starts and sorted stops, given all the distinct observed `times`.

    A curve that skips times reaches about one of its gaps beyond its first and last point.
    """
    starts, stops = np.full((2, units.max() + 1), [[np.inf], [-np.inf]])
    for rows, own, (values,) in blocks:
        seen = ~np.isnan(values)
        counts, each = np.count_nonzero(seen, axis=1), np.broadcast_to(own, seen.shape)
        first = each.min(axis=1, where=seen, initial=np.inf)[counts > 0]
        last = each.max(axis=1, where=seen, initial=-np.inf)[counts > 0]
        possible = np.searchsorted(times, last) - np.searchsorted(times, first) + 1
        margin = (last - first) * (1 / counts[counts > 0] - 1 / possible)
        np.minimum.at(starts, units[rows][counts > 0], first - margin)
        np.maximum.at(stops, units[rows][counts > 0], last + margin)
    return np.sort(np.array([starts, stops])[:, starts <= stops].clip(*domain))


@dataclass(frozen=True, eq=False)
class Reach:
    """The units that have begun, and not yet stopped."""

    ends: tuple[np.ndarray, ...]
    """For each channel, those of `unit_ends`. Files before format 3 have none, and mark nothing."""
    domain: tuple[float, float] = (-np.inf, np.inf)
    """Of the data, which may have times at which a channel was never observed."""

    @property
    def least(self) -> int:
        """A time that fewer units reach is not estimable."""
        return int(min(UNITS_PER_SPAN, np.ceil(self.count / 2)))

    def units(self, t: np.ndarray) -> np.ndarray:
        """Their number. Beyond the domain it is that at the nearer end."""
        counts, inside = [], t.clip(*self.domain)
        for starts, stops in self.ends:
            counts.append(np.searchsorted(starts, inside, "right") - np.searchsorted(stops, inside))
        return np.min(counts, axis=0) if counts else np.full(t.shape, np.inf)

    def estimable(self, t: np.ndarray) -> np.ndarray:
        return self.units(t) >= self.least

    @property
    def count(self) -> float:
        """Of all the units."""
        return min((own.shape[1] for own in self.ends), default=np.inf)

    def critical(self, df: float, t: np.ndarray, tail: np.ndarray | float) -> np.ndarray:
        """The multiplier of a prediction's SD. Where all units reach, it is Student's on `df`.

        Where fewer do, their variance has fewer degrees of freedom, and their mean errs more, as
        in a prediction interval from that many values. `tail` is (..., 1).
        """
        share = self.units(t).clip(1) / self.count if self.ends else np.ones(t.shape)
        # Quantiles are slow, so they are taken at shares 10% apart.
        logs, place = np.unique(np.log(share).round(1), return_inverse=True)
        table = -special.stdtrit(_BORROWED_DF + (df - _BORROWED_DF) * np.exp(logs), tail)
        table *= np.sqrt((1 + np.exp(-logs) / self.count) / (1 + 1 / self.count))
        lead = np.broadcast_shapes(table.shape[:-1], t.shape[:-1])
        table, place = (np.broadcast_to(a, (*lead, a.shape[-1])) for a in (table, place))
        return np.take_along_axis(table, place, axis=-1)

    def marked(self, table: pd.DataFrame) -> pd.DataFrame:
        """With `units` and `estimable` at its times. Errors are infinite where that is False."""
        if not self.ends:
            return table
        t = table["t"].to_numpy()
        table = table.assign(units=self.units(t), estimable=self.estimable(t))
        for name in table.filter(regex="^(se|(band_)?(lower|upper))$"):
            table.loc[~table["estimable"], name] = -np.inf if "lower" in name else np.inf
        return table

    def caution(self, grid: np.ndarray, time: str, what: str = "") -> str:
        """Name the stretches of the `grid` that are not estimable, if there are any."""
        lost = ~self.estimable(grid)
        if not lost.any():
            return ""
        edges = np.flatnonzero(np.diff(lost, prepend=False, append=False)).reshape(-1, 2)
        stretches = stretches_in_words([(grid[first], grid[after - 1]) for first, after in edges])
        return (
            f"Fewer than {self.least} units, and as few as {self.units(grid).min()}, reach "
            f"{time} = {stretches}{what}. Nothing is claimed there about the mean, the variances "
            "or the components, which can be far off. table() counts the units at each time."
        )
