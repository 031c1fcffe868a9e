"""Which axis holds the samples, which variables are used, and whether time runs forward."""
