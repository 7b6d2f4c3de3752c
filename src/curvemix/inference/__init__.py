"""Influence curves in; errors, intervals, bands and tests out. It knows no model."""
