"""Symmetric matrices as their upper triangles."""

import functools
from typing import NamedTuple

import numpy as np

from palm_dist.arrays import Array


class Triangle(NamedTuple):
    """A symmetric matrix's upper entries, how often each occurs, and which lies in each cell."""

    rows: Array
    columns: Array
    counts: Array
    places: Array

    def outer_squares(self, basis: Array) -> Array:
        """For each column v of `basis`, the entries of v vᵀ times their counts."""
        return np.asarray(self.counts[:, np.newaxis] * basis[self.rows] * basis[self.columns])


@functools.cache
def triangle(size: int) -> Triangle:
    rows, columns = np.triu_indices(size)
    places = np.empty((size, size), np.intp)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return Triangle(rows, columns, 2.0 - (rows == columns), places)
