"""The kinds of term: which design columns each owns, and what its coefficients may look like."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Term(ABC):
    """Some design columns, each with a coefficient curve in the fit's basis."""

    name: str
    columns: tuple[int, ...]

    @abstractmethod
    def modes(self, size: int) -> np.ndarray:
        """(size,) mask of the basis' modes that it uses, and whose roughness is penalised."""


class VaryingTerm(Term):
    """Its coefficients change over time."""

    def modes(self, size: int) -> np.ndarray:
        return np.ones(size, dtype=bool)


class ConstantTerm(Term):
    """Its coefficients are the same at all times: the first mode, which has no roughness."""

    def modes(self, size: int) -> np.ndarray:
        return np.arange(size) == 0
