"""Statistics for data whose observations are curves."""
