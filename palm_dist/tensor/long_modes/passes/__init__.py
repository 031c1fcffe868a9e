"""Passes over samples for a working set, whether the workers hold them or read slabs of them."""
