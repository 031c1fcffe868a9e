"""Common drivers, which would join all that they drive: covariates, depth, trend and cycles."""
