"""Timings beside R. Run one as `python -m validation.benchmarks.fosr`."""
