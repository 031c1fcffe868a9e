"""The objective of the tensor models, and its solvers. Only the driver imports dask."""
