"""The Bayesian factor model of one or more channels."""
