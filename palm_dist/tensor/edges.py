"""The edges of a set of factors."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.tensor.algebra.eigen import cheapest_form


def mean_diagonals(factors: Sequence[Array]) -> list[Array]:
    """For each mode, D_i: the mean diagonal of ⊕Ψ over slice i. It does not depend on the gauge."""
    level = sum(factor.diagonal().mean() for factor in factors)
    return [factor.diagonal() - factor.diagonal().mean() + level for factor in factors]


def edge_table(factors: Sequence[Array]) -> pd.DataFrame:
    """Each edge by position, with its weight Ψ_k[i,j] and its strength −Ψ_k[i,j] / √(D_i D_j)."""
    modes = []
    for k, (factor, diagonal) in enumerate(zip(factors, mean_diagonals(factors), strict=True)):
        upper, roots = sp.triu(sp.csr_array(cheapest_form(factor)), 1), np.sqrt(diagonal)
        rows, columns, weights = upper.row.astype(np.intp), upper.col.astype(np.intp), upper.data
        strengths = -weights / roots[rows] / roots[columns]
        modes.append((np.full(len(rows), k), rows, columns, weights, strengths))
    names = ("mode", "source", "target", "weight", "strength")
    return pd.DataFrame(
        dict(zip(names, map(np.concatenate, zip(*modes, strict=True)), strict=True))
    )
