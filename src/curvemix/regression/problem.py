"""What every regression starts from: columns, a basis, and the normal equations."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from curvemix.errors import first_few
from curvemix.linalg.bases import Basis
from curvemix.linalg.blocks import Block
from curvemix.linalg.chunks import each
from curvemix.linalg.penalised import LeastSquares
from curvemix.linalg.regressors import Points, combine_channels
from curvemix.linalg.spectrum import Spectrum
from curvemix.regression.family import Family, Linearised
from curvemix.terms import Design
from curvemix.terms.standardise import (
    Columns,
)

GAUSSIAN = Family()


@dataclass(frozen=True)
class Problem:
    """A design in a basis. Coefficients are (column, mode), for the response minus `shift`."""

    design: Design
    columns: Columns
    shift: float
    times: np.ndarray
    """The distinct times at which something was observed."""
    spectrum: Spectrum
    equations: LeastSquares
    smoothing: np.ndarray
    """(column,) values that the user fixed; NaN where REML is to choose."""
    detail: np.ndarray
    """(column,) number of modes that a lone peak in its curve could occupy."""
    common: np.ndarray
    """The value that all curves share at each of the `times`; NaN where they differ."""
    extrapolated: dict[str, tuple[float, float]]
    """The coefficients that some times cannot estimate, with the first and last such time."""
    family: Family = GAUSSIAN
    separated: str = ""
    """Says where a binary or count response does not vary, if it does not."""
    linearised: bool = False
    """Whether `points` and `equations` are those of weighted least squares for the family ..."""
    around: np.ndarray | None = None
    """... at these coefficients; None starts from the data themselves."""
    own_curves: tuple[Basis, dict[int, np.ndarray]] | None = None
    """In place of `around`: a basis, and for each channel every curve's own coefficients."""

    @property
    def complete(self) -> np.ndarray:
        """Mask of the curves that are observed at all the `times`."""
        return self.design.counts == len(self.times)

    def points(self, rows: np.ndarray | slice = slice(None)) -> Iterator[Points]:
        """Some of the curves used, as least squares is to see them."""
        if self.linearised:
            return (local.points for local in self.linearisations(rows))
        return family_points(self.design, self.family, rows)

    def linearisations(self, rows: np.ndarray | slice = slice(None)) -> Iterator[Linearised]:
        """The family's likelihood, approximated `around` the current coefficients."""
        regressors, link = self.columns.regressors.take(rows), None
        fitted = (
            None if self.around is None else regressors.fitter(self.spectrum.modes, self.around)
        )
        for points, extras in self.design.points(rows):
            if self.own_curves is not None:
                link = combine_channels(points, *self.own_curves)
            elif fitted is not None:
                link = fitted(points)
            yield self.family.linearise(points, extras, link)

    def blocks(self, rows: np.ndarray | slice = slice(None)) -> Iterator[Block]:
        """The response of `points`."""
        return each(lambda points: points.block, self.points(rows))

    def unshifted(self, coefficients: np.ndarray) -> np.ndarray:
        """Coefficients for the response itself."""
        level = np.outer(self.shift * self.columns.unity, self.spectrum.modes.constant)
        return coefficients + level

    def known_values(self, contrast: np.ndarray) -> np.ndarray:
        """A contrast of the user's columns at the `times` when all curves agree; NaN at others."""
        return self.common * (contrast @ self.columns.transform @ self.columns.unity)

    def extrapolation_note(self) -> str:
        """Name the coefficients that are extrapolated, if there are any."""
        places = (f"{name} ({a:.4g} to {b:.4g})" for name, (a, b) in self.extrapolated.items())
        note = (
            f"The curves observed at some times cannot estimate {first_few(places)}. There the "
            "estimate is only continued from other times; subset(time=...) leaves those times out."
        )
        return note if self.extrapolated else ""

    def bias_prior(self, smoothing: np.ndarray, own: np.ndarray) -> np.ndarray:
        """The smoothing whose prior gives the bias of a fit made with its `own`.

        REML learns nothing of a curve's roughness where predictors are collinear.
        """
        return own if self.extrapolated and self.design.channels else smoothing

    def log_scaling(self) -> float:
        """log|T|, where T takes the estimated coefficients to the user's columns and basis."""
        transform, varying = self.columns.transform, ~self.design.constant
        modes = self.spectrum.modes
        return float(
            np.linalg.slogdet(transform)[1]
            + (modes.size - 1) * np.linalg.slogdet(transform[np.ix_(varying, varying)])[1]
            + varying.sum() * np.linalg.slogdet(modes.matrix)[1]
        )

    def residual_points(
        self, coefficients: np.ndarray, rows: np.ndarray | slice = slice(None)
    ) -> Iterator[Points]:
        whole = self.unshifted(coefficients)
        return self.columns.regressors.take(rows).residuals(
            self.points(rows), self.spectrum.modes, whole
        )


def family_points(
    design: Design, family: Family, rows: np.ndarray | slice = slice(None)
) -> Iterator[Points]:
    """Some of the curves used, as the family reads them before any fit."""
    return each(lambda pair: family.observed(*pair), design.points(rows))
