"""Refit a regression in R."""

from __future__ import annotations


def packages_for(mixed: bool) -> tuple[str, ...]:
    """The R packages that a comparison needs."""
    return ("refund", "mgcv", "lme4") if mixed else ("refund", "mgcv")
