"""The node solver: proximal Newton steps on a working set. It imports no dask."""
