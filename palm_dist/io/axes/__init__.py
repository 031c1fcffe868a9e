"""What lies along the axes: the samples, their covariates and times, and the variables."""
