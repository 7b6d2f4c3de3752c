"""Refit a regression in R."""
