"""Refit principal components in R."""
