"""Figures from tables and arrays. matplotlib is imported when the first one is drawn."""
