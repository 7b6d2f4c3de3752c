"""Regression under an estimated covariance: `fmm`, and generalised least squares."""
