"""The distribution of a response, and the weighted least squares that approximates it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import gammaln

from curvemix.errors import DataError, OptionError, check_choice, first_few
from curvemix.linalg.regressors import Points, times, zero_filled
from curvemix.terms import Design, Extras

FAMILIES = ("gaussian", "binomial", "poisson")
# Each response moves towards the mean by this many observations in all. No ordinary fit notices,
# and one with separation stays finite.
_PRIOR_COUNT = 0.02
# Where there is separation, each time gets this fraction of an event, which bounds the link.
_SEPARATED_COUNT = 0.05
_LINK_LIMIT = 30.0
_LEAST_VARIANCE = 0.03


@dataclass(frozen=True)
class Family:
    """A statsmodels family with its canonical link. Responses are per trial."""

    name: str = "gaussian"
    mean: float = 0.0
    """Of the response; for counts, per unit of exposure."""
    pull: float = 0.0
    count: float = 0.0
    """Mean of the response as it was given."""
    events: float = 0.0
    """The total count; for a binomial response, of its rarer outcome."""

    @classmethod
    def of(cls, name: str, design: Design) -> Family:
        """Check the response against the family."""
        check_choice("family", name, FAMILIES)
        if "trials" in design.extras and name != "binomial":
            raise OptionError("trials belongs to family='binomial'.")
        if name == "gaussian":
            return cls()
        total = size = 0.0
        invalid = []
        for (rows, t, y, _), (offset, trials) in design.points():
            counts, most = zero_filled(y), 1 if trials is None else trials
            bad = (counts < 0) | (np.abs(counts - np.rint(counts)) > 1e-6)
            if name == "binomial":
                bad |= ((counts > most) | (most != np.rint(most))) & ~np.isnan(y)
            if bad.any():
                curve = design.rows[rows][np.nonzero(bad)[0]]
                at, most_at = (np.broadcast_to(a, y.shape)[bad] for a in (t, most))
                invalid.append([curve, at, y[bad], most_at])
            exposure = np.exp(offset) if name == "poisson" and offset is not None else most
            total, size = total + counts.sum(), size + (~np.isnan(y) * exposure).sum()
        if invalid:
            raise _invalid(name, design, *np.concatenate(invalid, axis=1))
        if not np.isfinite(size):
            raise DataError("The offset is too large. It is on the log scale: give log(exposure).")
        if total == 0 or (name == "binomial" and total == size):
            what = "zero" if total == 0 else "a success"
            raise DataError(f"{design.responses[0]!r} is {what} at every point: nothing varies.")
        n_points = int(design.counts.sum())
        events = min(total, size - total) if name == "binomial" else total
        return cls(name, float(total / size), _PRIOR_COUNT / n_points, total / n_points, events)

    def bounded(self, n_curves: int) -> Family:
        """The family for data in which some stretch of time has no events."""
        # An offset's units must not matter, so counts are taken as they were given.
        rate = min(self.mean, 1 - self.mean) if self.name == "binomial" else self.count
        return replace(self, pull=min(_SEPARATED_COUNT / (n_curves * rate), 0.01))

    @property
    def gaussian(self) -> bool:
        return self.name == "gaussian"

    @property
    def link_name(self) -> str:
        return {"gaussian": "identity", "binomial": "logit", "poisson": "log"}[self.name]

    @cached_property
    def _family(self) -> Any:
        from statsmodels.genmod import families

        return getattr(families, self.name.capitalize())()

    def inverse_link(self, link: np.ndarray) -> np.ndarray:
        if self.gaussian:
            return link
        return self._family.link.inverse(np.clip(link, -_LINK_LIMIT, _LINK_LIMIT))

    def scale_name(self, mean: bool) -> str:
        """What a mean curve, or else an effect, is on the response scale."""
        if self.name == "binomial":
            return "probability" if mean else "odds ratio"
        return "rate" if mean else "rate ratio"

    def observed(self, points: Points, extras: Extras) -> Points:
        """The response on a scale at which its curves can be compared: less the offset."""
        y = points.y
        if extras.trials is not None:
            y = y / np.maximum(extras.trials, 1)
        if extras.offset is not None and self.name != "binomial":
            y = y - extras.offset if self.gaussian else y * np.exp(-extras.offset)
        return points._replace(y=y)

    def linearise(self, points: Points, extras: Extras, link: np.ndarray | None) -> Linearised:
        """Approximate the likelihood near `link`, which excludes the offset, or near the data."""
        offset = 0.0 if extras.offset is None else extras.offset
        centre = self.mean * np.exp(offset) if self.name == "poisson" else self.mean
        y = points.y if extras.trials is None else points.y / np.maximum(extras.trials, 1)
        pulled = self.pull * (centre - y)
        y = y + pulled
        if link is None:
            whole = self._family.link((zero_filled(y) + centre) / 2)
        else:
            whole = np.clip(link + offset, -_LINK_LIMIT, _LINK_LIMIT)
        mean = self._family.link.inverse(whole)
        # With a canonical link, the variance is also the slope of the mean.
        variance = self._family.variance(mean)
        # Far out on the link, the pull would make the working response vast. A floor on the
        # variance prevents that, and leaves the score as it is.
        variance = np.fmax(variance, _LEAST_VARIANCE * np.abs(pulled))
        weights = variance if extras.trials is None else variance * extras.trials
        working = whole - offset + (y - mean) / variance
        return Linearised(self, points, working, weights, mean, y, extras.trials)


@dataclass(frozen=True)
class Linearised:
    """One block's working response and weights."""

    family: Family
    original: Points
    working: np.ndarray
    weights: np.ndarray
    mean: np.ndarray
    y: np.ndarray
    trials: np.ndarray | None

    @property
    def points(self) -> Points:
        return self.original.weighted(self.working, self.weights)

    @property
    def skew(self) -> np.ndarray:
        """Derivative of the log weight with respect to the link."""
        return 1 - 2 * self.mean if self.family.name == "binomial" else np.ones_like(self.mean)

    def deviance(self) -> float:
        """Minus twice the log-likelihood."""
        if self.family.name == "binomial":
            each = self.y * np.log(self.mean) + (1 - self.y) * np.log1p(-self.mean)
        else:
            each = self.y * np.log(self.mean) - self.mean
        counts = self.original.y
        each = times(each, self.trials) - gammaln(counts + 1)
        if self.trials is not None:
            each += gammaln(self.trials + 1) - gammaln(self.trials - counts + 1)
        return -2 * float(np.nansum(each))


def _invalid(
    name: str, design: Design, curve: np.ndarray, t: np.ndarray, y: np.ndarray, trials: np.ndarray
) -> DataError:
    labels = design.data.labels(curve[:5].astype(int))
    form = "{:.10g} of {:.10g}" if "trials" in design.extras else "{:.10g}"
    places = [
        f"{form.format(y[i], trials[i])} in {label} at {t[i]:g}" for i, label in enumerate(labels)
    ]
    if name == "poisson":
        rule = "a count: a whole number of at least 0. For rates, give the counts and an offset"
    elif "trials" in design.extras:
        rule = "a whole number of successes, from 0 to a whole number of trials. Correct these"
    else:
        rule = "0 or 1. For successes out of several trials, name their column with trials="
    return DataError(
        f"{design.responses[0]!r} is invalid at {len(curve):,} points ({first_few(places)}"
        f"{', ...' if len(curve) > 5 else ''}). With family={name!r} it must be {rule}."
    )
