"""Timings. Run all as `python -m validation.benchmarks`, or one as `...benchmarks.fosr`."""
