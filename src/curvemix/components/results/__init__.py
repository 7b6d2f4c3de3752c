"""What `fpca` and `mfpca` return."""
