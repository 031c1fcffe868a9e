"""The table of edges."""

import numpy as np
import pandas as pd
import scipy.sparse as sp

from palm_dist.arrays import Array


def edge_table(coupling: sp.csr_array, regressions: sp.csr_array, spread: Array) -> pd.DataFrame:
    """The columns of `GraphicalModel.edges`, with positions for labels.

    The strength is the regressions' mean 2Φ_st, times the conditional standard deviations `spread`
    of z_s and z_t. For the Gaussian family that is the partial correlation. Mending the joint says
    nothing about the dependencies, so it changes the weights alone.
    """
    pairs = coupling.tocoo()
    upper = pairs.row < pairs.col
    rows, columns, values = pairs.row[upper], pairs.col[upper], pairs.data[upper]
    one = other = np.empty(0)
    if len(rows):
        one, other = regressions[rows, columns], regressions[columns, rows]
    return pd.DataFrame(
        {
            "mode": np.zeros(len(rows), np.int64),
            "source": rows.astype(np.int64),
            "target": columns.astype(np.int64),
            "weight": values / 2,
            "strength": (one + other) / 2 * spread[rows] * spread[columns],
            "both": (one != 0) & (other != 0),
        }
    )
