"""The Gaussian mixed-model likelihood of curves, from per-curve cross-products."""
