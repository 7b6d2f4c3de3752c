"""Reading a linear combination of column names, without running it as code."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from numbers import Real

import numpy as np

from curvemix.errors import FormulaError, unknown_name

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_END = r"(?=[\s+\-*/)]|$)"
_UNKNOWN = re.compile(r"(?:\[[^\]]*\]|\([^)]*\)|[^\s+\-*/()])+")


def contrast_vector(
    expression: str | Mapping[str, float], columns: Sequence[str], zeros: Collection[str]
) -> np.ndarray:
    """The weight of each column in `expression`. Names in `zeros` count as zero."""
    reader = _Reader(expression, columns, zeros)
    with np.errstate(all="ignore"):
        if isinstance(expression, str):
            weights = reader.read(expression)
        elif isinstance(expression, Mapping):
            weights = reader.number(0)
            for name, weight in expression.items():
                if not isinstance(weight, Real):
                    raise reader.error(f"The weight of {name!r} must be a number.")
                weights += float(weight) * reader.column(name)
        else:
            raise reader.error("Give a string such as 'a - b', or a dict of columns and weights.")
    if not np.isfinite(weights).all():
        raise reader.error("Its weights must be finite.")
    if weights[-1]:
        raise reader.error("A number must multiply a column; it cannot be added to one.")
    if not weights.any():
        raise reader.error("It is zero whatever the data. Give some column a weight.")
    return weights[:-1]


class _Reader:
    """Recursive descent. A value is a vector of column weights, followed by a constant."""

    def __init__(self, expression: object, columns: Sequence[str], zeros: Collection[str]):
        self.expression, self.columns, self.zeros = expression, columns, zeros
        self.rest = ""

    def error(self, problem: str) -> FormulaError:
        return FormulaError(f"Cannot use the contrast {self.expression!r}. {problem}")

    def number(self, value: float) -> np.ndarray:
        return np.append(np.zeros(len(self.columns)), value)

    def column(self, name: str) -> np.ndarray:
        value = self.number(0)
        if name in self.columns:
            value[self.columns.index(name)] = 1
        elif name not in self.zeros:
            raise self.error(unknown_name("column", name, self.columns))
        return value

    def take(self, pattern: str) -> str:
        """Consume and return a match at the start of the remaining text, if there is one."""
        match = re.match(pattern, self.rest)
        if match is None:
            return ""
        self.rest = self.rest[match.end() :].lstrip()
        return match[0]

    def read(self, text: str) -> np.ndarray:
        self.rest = text.strip()
        value = self.sum()
        if self.rest:
            raise self.error(f"Expected +, -, * or / before {self.rest!r}.")
        return value

    def sum(self) -> np.ndarray:
        value = self.product()
        while operator := self.take("[+-]"):
            value = value + (1 if operator == "+" else -1) * self.product()
        return value

    def product(self) -> np.ndarray:
        value = self.atom()
        while operator := self.take("[*/]"):
            other = self.atom()
            if not other[:-1].any():
                value = value * other[-1] if operator == "*" else value / other[-1]
            elif operator == "*" and not value[:-1].any():
                value = value[-1] * other
            else:
                raise self.error("It must be linear: multiply or divide columns by numbers only.")
        return value

    def atom(self) -> np.ndarray:
        # Names may hold operators, so the longest known name wins.
        names = [name for name in (*self.columns, *self.zeros) if self.rest.startswith(name)]
        for name in sorted(names, key=len, reverse=True):
            if self.take(re.escape(name) + _END):
                return self.column(name)
        if quoted := self.take("`[^`]+`"):
            return self.column(quoted[1:-1])
        if sign := self.take("[+-]"):
            return (1 if sign == "+" else -1) * self.atom()
        if number := self.take(_NUMBER + _END):
            return self.number(float(number))
        if self.take(r"\("):
            value = self.sum()
            if not self.take(r"\)"):
                raise self.error("A bracket is not closed.")
            return value
        if unknown := _UNKNOWN.match(self.rest):
            raise self.error(unknown_name("column", unknown[0], self.columns))
        place = f"before {self.rest!r}" if self.rest else "at the end"
        raise self.error(f"Expected a column name or a number {place}.")
