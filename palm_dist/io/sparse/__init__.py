"""Sparse matrices, whole or in pieces, and the files that hold them."""
