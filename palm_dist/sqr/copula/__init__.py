"""The copula family: each observation is an interval of a latent Gaussian variable."""
