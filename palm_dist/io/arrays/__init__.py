"""Readers of arrays and sparse matrices."""
