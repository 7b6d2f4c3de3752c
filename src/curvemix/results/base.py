"""What every result offers: a summary, a notebook view, and a comparison with R."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from curvemix.compare import Comparison, run_comparison
from curvemix.design import Design
from curvemix.errors import first_few
from curvemix.report.sections import Section, Summary


class Result(ABC):
    """A fitted model."""

    title: str
    seconds: float
    """How long the fit took."""
    comparison: Comparison | None = None
    """The refit in R, once `compare_r` has been asked for."""

    @property
    @abstractmethod
    def design(self) -> Design:
        """The formula applied to the data."""

    @abstractmethod
    def _sections(self) -> list[Section]:
        """The model's own part of the summary."""

    @abstractmethod
    def _compare(self) -> Comparison:
        """Refit in R."""

    @abstractmethod
    def _require_r(self) -> None:
        """Say what to install if the comparison cannot run."""

    @property
    def formula(self) -> str:
        return self.design.formula

    @property
    def left_out(self) -> dict[str, np.ndarray]:
        """Positions of the curves that were not used, by reason."""
        return self.design.left_out

    def compare_r(self) -> Comparison:
        """Refit the same model in R, keep the outcome as `comparison`, and return it."""
        self._require_r()
        self.comparison = run_comparison(self._compare)
        return self.comparison

    def summary(self) -> Summary:
        """The fit in words and tables. It is a string, and shows as HTML in a notebook."""
        sections = [self._data_section(), *self._sections()]
        if self.comparison is not None:
            table = self.comparison.table.drop(columns="reason")
            headline = str(self.comparison).splitlines()[0]
            sections.append(Section("Comparison with R", table=table, notes=[headline]))
        return Summary.of(f"{self.title}: {self.formula}", sections)

    def _data_section(self) -> Section:
        design = self.design
        data, (start, stop) = design.data, design.data.domain
        facts = {
            "Curves": f"{len(design.rows):,} of {len(data):,} used",
            "Observed points": f"{design.counts.sum():,}",
            "Time": f"{data.time_name} from {start:g} to {stop:g}",
        }
        missing = data.lengths[design.rows].sum() * len(design.responses) - design.counts.sum()
        if missing := missing - design.n_unpredictable:
            facts["Observed points"] += f"; {missing:,} missing values skipped"
        if design.n_unpredictable:
            facts["Points left out, missing a predictor"] = f"{design.n_unpredictable:,}"
        for reason, rows in design.left_out.items():
            facts[f"Left out, {reason}"] = f"{len(rows):,} ({first_few(data.labels(rows))})"
        return Section("Data", facts)

    def __repr__(self) -> str:
        return f"<{self.title}: {self.formula}, {len(self.design.rows):,} curves>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
