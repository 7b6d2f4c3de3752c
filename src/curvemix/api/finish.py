"""The last step of every estimator."""

from __future__ import annotations

from typing import TypeVar

from curvemix.results.base import Result

AnyResult = TypeVar("AnyResult", bound=Result)


def finish(result: AnyResult, compare_r: bool) -> AnyResult:
    """Compare with R, if asked."""
    if compare_r:
        result.compare_r()
    return result
