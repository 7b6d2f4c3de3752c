"""Design columns from which the covariates' units and origins have been removed."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from curvemix.design import Design
from curvemix.errors import FormulaError, first_few
from curvemix.numerics.regressors import Regressors


@dataclass(frozen=True)
class Columns:
    """Standardised columns, the user's times `transform`, which span the same model."""

    regressors: Regressors
    transform: np.ndarray
    """Also takes coefficients of the standardised columns to those of the user's."""
    unity: np.ndarray
    """Coefficients that give 1 for every curve; all zero if the model has no intercept."""

    @property
    def x(self) -> np.ndarray:
        """(curve, p) values; with functional predictors, those when the predictors are zero."""
        pieces = self.regressors.pieces
        return pieces[0] if 0 in pieces else np.zeros(self.regressors.scalars.shape)


def intercept_columns(design: Design) -> list[int]:
    """The columns of a term that add up to 1: the intercept, or all levels of a factor."""
    scalar = design.channel_of() == 0
    for term in design.terms.values():
        if scalar[list(term)].all() and (design.x[:, term].sum(axis=1) == 1).all():
            return list(term)
    return []


def standardise(design: Design, products: np.ndarray | None = None) -> Columns:
    """Centre each column, free interactions of their covariates' origins, and scale to unit size.

    A penalty per column would otherwise depend on all three. A column is changed only by what the
    model can absorb: a time-varying one, only by other time-varying ones. With functional
    predictors, `products` is the columns' mean cross-product over all points.
    """
    raw = design.x if products is None else _root(design, products)
    p, constant, anchor = raw.shape[1], design.constant, intercept_columns(design)
    transform = np.eye(p)
    if anchor:
        centred = constant | ~constant[anchor].any()
        centred[anchor] = False
        one = raw[:, anchor].sum(axis=1)
        transform[anchor] -= one @ raw / (one @ one) * centred
    x = raw @ transform
    for column, margins in enumerate(design.margins):
        others = [m for m in margins if constant[column] or not constant[m]]
        if others:
            sizes = np.linalg.norm(x[:, others], axis=0)
            leak = np.linalg.lstsq(x[:, others] / sizes, x[:, column])[0] / sizes
            x[:, column] -= x[:, others] @ leak
            transform[:, column] -= transform[:, others] @ leak
    scale = np.sqrt(np.einsum("np,np->p", x, x) / len(x))
    unity = np.zeros(p)
    unity[anchor] = scale[anchor]
    transform /= scale
    if products is None:
        return Columns(Regressors.plain(x / scale), transform, unity)
    return Columns(Regressors(design.x, design.channel_of(), transform), transform, unity)


def _root(design: Design, products: np.ndarray) -> np.ndarray:
    """A square matrix with these mean cross-products, unless some columns are aliased."""
    size = np.sqrt(np.diag(products))
    values, vectors = np.linalg.eigh(products / np.maximum(np.outer(size, size), 1e-300))
    if values[0] < 1e-13:
        involved = np.abs(vectors[:, values < 1e-13]).max(axis=1) > 1e-5
        names = [repr(term) for term, own in design.terms.items() if involved[list(own)].any()]
        cause = "are aliased" if len(names) > 1 else "is zero"
        raise FormulaError(
            f"{first_few(names, 10)} {cause} over the whole domain. Remove a functional predictor "
            "that is constant or follows from the other terms, or centre one far from zero.",
            code="aliased_terms",
        )
    return np.sqrt(values * len(values))[:, None] * vectors.T * size
