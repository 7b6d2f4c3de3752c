"""Design columns from which the covariates' units and origins have been removed."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from curvemix.design import Design


@dataclass(frozen=True)
class Columns:
    """Standardised columns `x = design.x @ transform`, which span the same model."""

    x: np.ndarray
    transform: np.ndarray
    """Also takes coefficients of the standardised columns to those of the user's."""
    unity: np.ndarray
    """Coefficients that give 1 for every curve; all zero if the model has no intercept."""


def standardise(design: Design) -> Columns:
    """Centre each column, free interactions of their covariates' origins, and scale to unit size.

    A penalty per column would otherwise depend on all three. A column is changed only by what the
    model can absorb: a time-varying one, only by other time-varying ones.
    """
    raw, constant = design.x, design.constant
    p = raw.shape[1]
    anchor = next(
        (list(term) for term in design.terms.values() if (raw[:, term].sum(axis=1) == 1).all()), []
    )
    transform = np.eye(p)
    if anchor:
        centred = constant | ~constant[anchor].any()
        centred[anchor] = False
        transform[anchor] -= raw.mean(axis=0) * centred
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
    return Columns(x / scale, transform / scale, unity)
