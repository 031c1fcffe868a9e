"""Passes over the data as dask task graphs, their memory plan, and progress."""
