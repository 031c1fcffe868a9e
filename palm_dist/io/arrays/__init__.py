"""Readers of dense arrays."""
