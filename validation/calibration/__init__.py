"""Simulation studies of coverage and size. Run one as `python -m validation.calibration.fosr`."""
