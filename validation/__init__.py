"""Evidence that curvemix is right: references from R, calibration studies and benchmarks."""
