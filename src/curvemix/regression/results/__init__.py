"""What the regression estimators return."""
