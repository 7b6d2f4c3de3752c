"""The design of a model: which curves it uses, and their fixed and random columns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import product
from operator import add
from typing import NamedTuple

import numpy as np

from curvemix.data import Curves
from curvemix.errors import DataError, OptionError
from curvemix.linalg import chunks
from curvemix.linalg.regressors import Points
from curvemix.terms.coding import Coding
from curvemix.terms.contrasts import contrast_vector
from curvemix.terms.gaps import Gaps, choose_knots
from curvemix.terms.hypotheses import differences, independent_rows
from curvemix.terms.integral_request import observed_times
from curvemix.terms.kinds import Term
from curvemix.terms.marginal import chosen_values, compared_values, covariates_named, marginal_row
from curvemix.terms.pointwise import Channel, Pointwise, read_points
from curvemix.terms.random_terms import RandomTerm
from curvemix.terms.surfaces import Surface
from curvemix.terms.syntax import Expression, TermColumns


class Extras(NamedTuple):
    """What the model reads at each point besides the response and predictors."""

    offset: np.ndarray | None
    trials: np.ndarray | None


@dataclass(frozen=True, eq=False)
class Design:
    """A formula applied to curves.

    Attributes:
        formula: The formula as given.
        responses: The functional variables on its left side.
        data: The curves as given, with those left out.
        rows: (n_used,) indices of the curves used.
        counts: (n_used,) observed points of each, summed over the responses.
        left_out: Indices of the other curves, each under the first reason that applies.
        columns: Names of the columns of `x`.
        x: (n_used, p) fixed design, uncentred and read-only. A column with a functional
            predictor holds only the scalar that multiplies it.
        terms: The positions of each term's columns.
        categorical: The terms that involve a factor.
        kinds: The fixed terms, in the order of their columns.
        surfaces: The columns of each ``s()`` and ``ff()`` term.
        random: One record for each grouping factor.
        n_unpredictable: Observed points of the curves used that lack a functional predictor.
        weight_name: The covariate that holds the `weights`, if one does.
    """

    formula: str
    responses: tuple[str, ...]
    data: Curves = field(repr=False)
    rows: np.ndarray = field(repr=False)
    counts: np.ndarray = field(repr=False)
    left_out: dict[str, np.ndarray] = field(repr=False)
    columns: tuple[str, ...]
    x: np.ndarray = field(repr=False)
    terms: TermColumns = field(repr=False)
    categorical: frozenset[str] = field(repr=False)
    kinds: tuple[Term, ...] = field(repr=False)
    surfaces: tuple[Surface, ...] = field(repr=False)
    random: tuple[RandomTerm, ...]
    n_unpredictable: int = field(repr=False)
    _coding: Coding = field(repr=False)
    _channels: tuple[Channel, ...] = field(repr=False)
    _extras: dict[str, Channel] = field(repr=False)
    _pointwise: Pointwise = field(repr=False)
    _source: tuple[Curves, list[str]] = field(repr=False)
    weight_name: str = field(default="", repr=False)
    _given_weights: np.ndarray | None = field(default=None, repr=False)

    @property
    def weights(self) -> np.ndarray | None:
        """(n_used,) the user's weights, scaled to a mean of 1."""
        return self._coding.weights

    def active(self, size: int) -> np.ndarray:
        """(p, size) mask of the modes that each column's coefficient uses."""
        return np.array([term.modes(size) for term in self.kinds for _ in term.columns])

    @cached_property
    def constant(self) -> np.ndarray:
        """(p,) whether a column's coefficient is held constant over time."""
        return ~self.active(2)[:, 1]

    @cached_property
    def plain(self) -> np.ndarray:
        """(p,) whether a column's coefficient means something alone: it is in no surface."""
        return ~np.isin(np.arange(len(self.columns)), [c for s in self.surfaces for c in s.columns])

    @property
    def filled(self) -> bool:
        """Whether an estimated covariance predicted the gaps of an integrated predictor."""
        return any(own.gaps for own in self._coding.integrals.values())

    @property
    def curves_read(self) -> tuple[str, ...]:
        """The predictors that are curves: the `channels`, and the variables of ``ff()`` terms."""
        integrated = (own.variable for own in self.surfaces if own.kind != "s")
        return tuple(dict.fromkeys([*integrated, *self.channels]))

    @property
    def channels(self) -> tuple[str, ...]:
        """The names of the functional predictors, and of their products, that columns use."""
        return tuple(":".join(each.name for each in channel) for channel in self._channels)

    @property
    def extras(self) -> tuple[str, ...]:
        """Which of ``"offset"`` and ``"trials"`` the model reads."""
        return tuple(dict.fromkeys(name.split()[0] for name in self._extras))

    def channel_of(self, term: RandomTerm | None = None) -> np.ndarray:
        """For each fixed column, or each of a random term's: 0, or 1 + its place in `channels`."""
        own = self._coding.channels() if term is None else term.channels()
        return np.array([(((), *self._channels)).index(channel) for channel in own], np.intp)

    def points(self, rows: np.ndarray | slice = slice(None)) -> Iterator[tuple[Points, Extras]]:
        """The response and channels of some of the curves used, with their offset and trials."""
        source, names = self._source
        gappy = source.grid is None or bool((self.counts < len(source.grid)).any())
        names = [self.responses[0], *names]
        blocks = read_points(source, names, len(self._channels), self.rows[rows], gappy)
        extras = tuple(self._extras)
        return chunks.each(lambda pair: (pair[0], _named(extras, pair[1])), blocks)

    def observed_points(self, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each observation of a variable: its curve among those used, its time and its value."""
        curves, pieces = np.arange(len(self.rows)), []
        for rows, times, (values,) in self.data.blocks(name, self.rows):
            seen = np.nonzero(~np.isnan(values))
            own_times = np.broadcast_to(times, values.shape)[seen]
            pieces.append((curves[rows][seen[0]], own_times, values[seen].astype(float)))
        curve, t, y = map(np.concatenate, zip(*pieces, strict=True))
        return curve, t, y

    def flat(self, new: Curves, trials: bool = False) -> tuple[list[np.ndarray | None], Extras]:
        """The channels, the offset and, if asked for, the trials, at some curves' points."""
        extras = [own for name, own in self._extras.items() if trials or name != "trials"]
        source, names = self._pointwise.attach([*self._channels, *extras], new)
        values, count = [source.flat(name) for name in names], len(self._channels)
        return [None, *values[:count]], _named(tuple(self._extras), values[count:])

    @cached_property
    def predictor_means(self) -> np.ndarray | None:
        """Of each of the `channels`, over all its points, with their curves' weights."""
        if not self.channels:
            return None
        values, weights = np.array(self.flat(self.data)[0][1:]), self._given_weights
        weights = None if weights is None else np.nan_to_num(weights)[self.data.points()[0]]
        return np.asarray(np.ma.average(np.ma.masked_invalid(values), axis=1, weights=weights))

    @cached_property
    def covariances(self) -> dict[str, Gaps | None] | None:
        """Of the integrated predictors that had no gaps, for new curves that have some."""
        data, rows, found = self.data, self.rows, {}
        integrals = {own.variable: own for own in self._coding.integrals.values()}
        for name, own in integrals.items():
            if not own.predicted:
                knots = choose_knots(observed_times(data, name, rows), data.grid is not None)
                deviations = own.at_knots(data, rows, knots)
                others = [other for other in integrals if other != name]
                found[name] = Gaps.learn(knots, deviations, data, rows, self._coding.fitted, others)
        return found

    def without_curves(self) -> Design:
        """A copy that is light enough to send to other processes, and cannot read points."""
        data = self.data.select()
        return replace(self, data=data, _source=(data, []))

    @property
    def margins(self) -> tuple[tuple[int, ...], ...]:
        """For each column, those that leak into it when a numeric covariate's origin moves."""
        return self._coding.margins()

    def encode(self, new: Curves) -> np.ndarray:
        """The (n_new, p) fixed design of new curves, with the fit's levels and transforms."""
        require_curves(new)
        return self._coding.encode(new)

    def encode_row(self, values: Mapping[str, object]) -> np.ndarray:
        """The (p,) design row at `values`, averaged over the fitted curves' other covariates."""
        if not isinstance(values, Mapping):
            raise OptionError(f"Give a dict such as {{'group': 'b'}}, not {values!r}.")
        return self._coding.average_row(values, len(self.rows))

    def contrast_vector(self, expression: str | Mapping[str, float]) -> np.ndarray:
        """The (p,) weights of ``"group[T.b] - group[T.c]"``, or of a dict of weights.

        A factor's first level, such as ``group[T.a]``, counts as zero.
        """
        return contrast_vector(expression, self.columns, self._coding.baselines())

    def differences(self, term: str, means: np.ndarray | None = None) -> np.ndarray:
        """(m, p) individual effects of a term, such as the differences between marginal means.

        Other factors are averaged with equal weights, and other numbers held at their means.
        `means` gives those of `channels`, which are otherwise held at zero.
        """
        return differences(self._coding, term, self._held(means))

    def marginal_rows(
        self,
        factors: str | Sequence[str],
        by: str | Sequence[str] | None,
        at: Mapping[str, object] | None,
        means: np.ndarray | None = None,
    ) -> list[tuple[dict[str, object], list[tuple[dict[str, object], np.ndarray]]]]:
        """For each combination of `by`: each combination of `factors`, and its marginal mean's row.

        As in R, the first covariate varies fastest. `means` are as in `differences`.
        """
        named, groups = (covariates_named(self._coding, own) for own in (factors, by))
        if not named:
            raise OptionError("Name the covariate whose means are wanted.")
        values, held = chosen_values(self._coding, [*named, *groups], at), self._held(means)

        def cells(names: list[str]) -> list[dict[str, object]]:
            combinations = product(*(values[name] for name in reversed(names)))
            return [dict(zip(names, own[::-1], strict=True)) for own in combinations]

        def row(cell: dict[str, object]) -> np.ndarray:
            return marginal_row(self._coding, values | {k: [v] for k, v in cell.items()}, held)

        return [(own, [(cell, row(cell | own)) for cell in cells(named)]) for own in cells(groups)]

    def compared_values(self, term: str) -> dict[str, list[float] | None]:
        """The covariates whose marginal means show a term, with two values for each number."""
        return compared_values(self._coding, term)

    def _held(self, means: np.ndarray | None) -> dict[Expression, float]:
        given = () if means is None else zip(self._channels, means, strict=True)
        return {channel[0]: mean for channel, mean in given if len(channel) == 1}

    def hypothesis(self, term: str, means: np.ndarray | None = None) -> np.ndarray:
        """(r, p) independent rows of `differences`, all zero when the term has no effect."""
        return independent_rows(self.differences(term, means))

    @property
    def names_read(self) -> set[str]:
        """Every variable and covariate that the formula, the offset and the trials read."""
        codings = [self._coding, *(term._coding for term in self.random)]
        parts = [*(e for own in codings for e in own.factors), *self._pointwise.factors]
        groups = [name for term in self.random for name in term._grouping.names]
        return {*self.responses, *groups, *(name for part in parts for name in part.variables)}

    @property
    def covariates(self) -> tuple[str, ...]:
        """The scalar covariates that the fixed terms read."""
        return tuple(self._coding.fitted)


def _named(names: Sequence[str], values: Sequence[np.ndarray]) -> Extras:
    named = dict(zip(names, values, strict=False))
    trials = named.pop("trials", None)
    return Extras(reduce(add, named.values()) if named else None, trials)


def require_curves(data: object) -> None:
    if not isinstance(data, Curves):
        raise DataError(
            f"The data must be Curves, not {type(data).__name__}. Make them with "
            "Curves.from_long, from_wide, from_arrays, from_xarray or from_mne."
        )
