"""From a formula and options to a fitted scalar-on-function regression."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.optimize import minimize_scalar

from curvemix.data import Curves
from curvemix.errors import DataError, FitWarning, ModelError, OptionError, unknown_name, warn
from curvemix.linalg.basis_choices import BasisChoice, PrincipalComponents
from curvemix.output.timeline import Timeline
from curvemix.regression.fit import Cluster
from curvemix.scalar.errors import LightFit
from curvemix.scalar.fit import ScalarFit, fit_scalar
from curvemix.scalar.modes import Modes
from curvemix.scalar.outcome import Outcome
from curvemix.scalar.peaks import narrow_peaks
from curvemix.scalar.predictors import learn_predictor
from curvemix.terms import Design, Units, find_units, unit_column
from curvemix.terms.columns import name_curves
from curvemix.terms.design import require_curves
from curvemix.terms.fill_error import fill_pulls, fill_variance
from curvemix.terms.outcome import OutcomeDesign, build_outcome_design

SEPARATED = (
    "The terms predict {!r} exactly for some curves, so the best coefficients are infinite. The "
    "estimates were held finite, and have no intervals; the tests still hold. Use fewer terms, "
    "merge levels that have no events, or add curves."
)


@dataclass(frozen=True, eq=False)
class ScalarModel:
    """A fit, beside what it was made from."""

    given: OutcomeDesign
    outcome: Outcome
    units: Units
    modes: Modes
    fit: ScalarFit

    @property
    def design(self) -> Design:
        return self.given.design

    def encode(self, new: Curves) -> tuple[np.ndarray, np.ndarray]:
        """New curves' values of the modes, and their offsets."""
        require_curves(new)
        for name in self.given.integrals:
            if name not in new.variables:
                raise DataError(unknown_name("variable of the new curves", name, new.variables))
            if (empty := np.flatnonzero(new.observed_counts(name) == 0)).size:
                where = name_curves(new, empty)
                raise DataError(f"{name!r} has no values in {where}. Leave those out.")
        offset = self.given.extras(new, trials=False).offset
        rows = self.design.encode(new) @ self.modes.transform
        return rows, np.zeros(len(new)) if offset is None else offset

    def fill_variance(self, curves: Curves) -> np.ndarray:
        """(curve,) the mean squared error that gaps add to the linear predictor."""
        coefficients = self.modes.transform @ self.fit.coefficients
        found = fill_variance(self.design, curves, coefficients[:, None], np.zeros(1))
        return np.zeros(len(curves)) if found is None else found[:, 0]

    @cached_property
    def fitted_fill(self) -> np.ndarray | None:
        """The `fill_variance` of the curves used; None if they have no gaps."""
        if not self.design.filled:
            return None
        return self.fill_variance(self.design.data.subset(self.design.rows))

    def noise(self) -> tuple[float, float]:
        """A Gaussian outcome's variance given whole curves, and that estimate's own variance.

        A residual's variance is this plus its curve's `fill_variance`. Without gaps the second
        number is zero, since the residual degrees of freedom allow for it.
        """
        light, fill = self.fit.light, self.fitted_fill
        if fill is None:
            return light.noise_variance, 0.0
        squares = light.residuals**2 * len(fill) / light.residual_df

        def deviance(share: float) -> float:
            total = share * light.noise_variance + fill
            return float(np.sum(np.log(total) + squares / total))

        noise = light.noise_variance * minimize_scalar(deviance, bounds=(0, 1)).x
        return noise, 2 / np.sum((noise + fill) ** -2.0)

    def check_times(self, new: Curves) -> None:
        """Refuse new curves whose times seem to be in other units."""
        require_curves(new)
        Timeline.of(self.design.data).check(np.array(new.domain), "The new data")
        own = self.given.integrals.values()
        gappy = 2 * self.design.counts.mean() < sum(len(each.nodes) for each in own)
        # A few sparse curves may well lie in one part of the range.
        sparse = not own or (gappy and all(each.predicted for each in own))
        if np.ptp(new.domain) < np.ptp(self.design.data.domain) / 2 and not sparse:
            raise DataError(
                "The new curves run from {:g} to {:g}, and the fitted ones from {:g} to {:g}. Give "
                "whole curves, in the same units.".format(*new.domain, *self.design.data.domain)
            )


def fit_model(
    formula: str,
    data: Curves,
    family: str | None,
    cluster: Cluster,
    basis: BasisChoice,
    offset: str | None,
    trials: str | None,
) -> ScalarModel:
    """Read the curves, and fit."""
    require_curves(data)
    if isinstance(basis, PrincipalComponents):
        raise OptionError("sofr already works in the curves' principal directions. Omit basis=.")
    named = unit_column(data) if cluster is None else cluster
    needs = () if named is None or isinstance(named, bool) else named
    given = build_outcome_design(
        formula, data, partial(learn_predictor, basis), needs=needs, offset=offset, trials=trials
    )
    outcome = Outcome.of(given, family)
    units, modes = _units(given, outcome, cluster), Modes.of(given)
    free = np.count_nonzero(modes.roughness == 0)
    if units.count < 3 or len(outcome.y) < free + 2:
        raise ModelError(
            f"{len(outcome.y)} curves from {units.count} independent units are too few: this "
            f"model needs {free + 2} curves and 3 units. Add some, or use fewer terms."
        )
    fit = _widened(fit_scalar(modes, outcome, units.codes), given, modes, outcome)
    if fit.separated:
        warn(SEPARATED.format(given.outcome), FitWarning)
    return ScalarModel(given, outcome, units, modes, fit)


def _widened(fit: ScalarFit, given: OutcomeDesign, modes: Modes, outcome: Outcome) -> ScalarFit:
    """The same estimate, with errors that allow for narrow peaks and for the filling of gaps."""
    peaks, rivals = narrow_peaks(fit, given.design, modes, outcome)
    fit, light, pulls = replace(fit, rivals=rivals), fit.light, None
    if given.design.filled:
        coefficients = modes.transform @ fit.coefficients
        pulls = fill_pulls(given.design, coefficients[:, None], np.zeros(1))[:, 0]
    elif peaks is None:
        return fit
    z, weights, _ = outcome.linearise(modes.x @ fit.coefficients)
    light = LightFit(modes.x, light.kept, z, weights, light.units, light.valid, peaks, pulls)
    return replace(fit, light=light)


def _units(given: OutcomeDesign, outcome: Outcome, cluster: Cluster) -> Units:
    """As for a response that is a curve: a flat one, at the outcome."""
    design = given.design
    if cluster is None and len(design.data.curve_columns) > 1:
        values = np.zeros(len(design.data))
        values[design.rows] = outcome.y / outcome.trials
        flat = design.data.assign(**{given.outcome: values})
        design = replace(design, responses=(given.outcome,), _source=(flat, []))
    return find_units(design, cluster)
