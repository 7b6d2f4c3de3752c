"""Function-on-scalar, concurrent and mixed regression."""
