"""Numerical kernels: arrays in, frozen records out."""
