"""A fitted model of a field, with its gaps, empty slices and units; and what it answers."""
