"""Bases, penalties, smoothing selection and batched solves. Arrays in, records out."""
