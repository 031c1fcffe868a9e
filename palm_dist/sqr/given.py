"""Check the parameters that a user gives."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from palm_dist.errors import InputError
from palm_dist.io.source import Axis
from palm_dist.sqr.distribution.joint import Joint
from palm_dist.sqr.distribution.normalisability import require_normalisable
from palm_dist.sqr.families import Family


def given_joint(family: Family, phi: Any, theta: Any) -> tuple[Joint, Axis]:
    """The joint with these parameters, and its variables' labels."""
    shape, vector = np.shape(phi), np.array(theta, float)
    if len(shape) != 2 or shape[0] != shape[1] or not shape[0] or vector.shape != shape[:1]:
        raise InputError(
            f"phi must have shape (p, p) and theta (p,); got {shape} and {vector.shape}."
        )
    axis = Axis(shape[0])
    if isinstance(phi, pd.DataFrame):
        axis = Axis(shape[0], phi.columns.name, phi.columns.to_numpy())
        if not (isinstance(phi.index, pd.RangeIndex) or phi.index.equals(phi.columns)):
            raise InputError("The labels of phi's rows differ from those of its columns.")
        if isinstance(theta, pd.Series) and not theta.index.equals(phi.columns):
            raise InputError("The labels of theta differ from the columns of phi.")
    matrix = sp.csr_array(phi if sp.issparse(phi) else np.asarray(phi, float), dtype=float)
    if not (np.isfinite(matrix.data).all() and np.isfinite(vector).all()):
        raise InputError("phi and theta must be finite, but hold NaN or infinity.")
    gaps = abs(matrix - matrix.T)
    if gaps.max() > 1e-10 * abs(matrix).max():
        s, t = map(int, np.unravel_index(gaps.argmax(), shape))
        raise InputError(
            f"phi must be symmetric, but phi[{s}, {t}] is {matrix[s, t]:g} and phi[{t}, {s}] is "
            f"{matrix[t, s]:g}."
        )
    joint = Joint.from_phi(family, (matrix + matrix.T) / 2, vector)
    if not family.curved and joint.diagonal.any():
        raise InputError(
            f"The diagonal of phi must be zero in the {family.name} family. Add it to theta, which "
            "gives the same distribution."
        )
    require_normalisable(joint, axis)
    return joint, axis
