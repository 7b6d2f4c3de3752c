"""What users hold after a fit."""
