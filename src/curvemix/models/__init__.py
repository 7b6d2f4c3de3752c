"""The estimators: a design in, a frozen record out."""
