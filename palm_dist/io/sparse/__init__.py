"""Sparse matrices, whole or in pieces."""
