"""A table's design: its covariates, its terms in time, and its size factors."""
