"""Kernels for principal components."""
