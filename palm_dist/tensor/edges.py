"""The edges of a set of factors."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from palm_dist.arrays import Array


def edge_table(factors: Sequence[Array]) -> pd.DataFrame:
    """Each edge by position, with its weight Ψ_k[i,j] and its strength −Ψ_k[i,j] / √(D_i D_j).

    D_i is the mean diagonal of ⊕Ψ over slice i of the mode, so the strength depends on neither the
    data's unit nor the gauge.
    """
    level = sum(factor.diagonal().mean() for factor in factors)
    modes = []
    for k, factor in enumerate(factors):
        rows, columns = np.nonzero(np.triu(factor, 1))
        roots = np.sqrt(factor.diagonal() - factor.diagonal().mean() + level)
        weights = factor[rows, columns]
        strengths = -weights / roots[rows] / roots[columns]
        modes.append((np.full(len(rows), k), rows, columns, weights, strengths))
    names = ("mode", "source", "target", "weight", "strength")
    return pd.DataFrame(
        dict(zip(names, map(np.concatenate, zip(*modes, strict=True)), strict=True))
    )
