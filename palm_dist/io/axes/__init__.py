"""What lies along the axes: the samples, their covariates, and the variables."""
