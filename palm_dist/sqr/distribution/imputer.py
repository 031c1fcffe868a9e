"""Rows with gaps, under the joint of an SQR family."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.sqr.distribution.joint import Joint
from palm_dist.sqr.distribution.mean_field import relaxed


@dataclass(frozen=True, eq=False)
class JointImputer:
    """The gaps of a row get their mean field, which starts from the `typical` z (p,).

    That is exact for a lone gap, and for the Gaussian family.
    """

    joint: Joint
    typical: Array

    def filled(self, x: Array, design: Array) -> Array:
        """`x` with each gap's conditional mean."""
        family, result, (rows, columns) = self.joint.family, x.copy(), np.nonzero(np.isnan(x))
        laws = family.moments(self.joint.diagonal[columns], self._fields(x, design)[rows, columns])
        result[rows, columns] = family.mean(laws)
        return result

    def levels(self, x: Array, design: Array) -> tuple[Array, Array]:
        """The conditional probabilities below each value, and up to it; NaN for gaps."""
        family, is_gap = self.joint.family, np.isnan(x)
        eta1, eta2, seen = np.broadcast_arrays(
            self.joint.diagonal, self._fields(x, design), np.nan_to_num(x)
        )
        upper = np.where(is_gap, np.nan, family.cdf(eta1, eta2, seen))
        return family.cdf(eta1, eta2, seen - 1) if family.discrete else upper, upper

    def _fields(self, x: Array, design: Array) -> Array:
        """η₂ of every entry. The gaps of all the rows relax together, as the nodes of one joint."""
        joint, (rows, columns) = self.joint, np.nonzero(np.isnan(x))
        theta = joint.theta if joint.effects is None else joint.theta + design @ joint.effects.T
        z = joint.family.root(np.nan_to_num(x))
        if len(rows):
            number = np.full(x.shape, -1)
            number[rows, columns] = np.arange(len(rows))
            links = joint.coupling[columns].tocoo()
            partners = number[rows[links.row], links.col]
            both = partners >= 0
            coupling = sp.csr_array(
                (links.data[both], (links.row[both], partners[both])), (len(rows),) * 2
            )
            known = (theta + z @ joint.coupling)[rows, columns]
            gaps = Joint(
                joint.family, known, joint.diagonal[columns], coupling, np.zeros(len(rows))
            )
            z[rows, columns] = relaxed(gaps, self.typical[columns])
        return np.asarray(theta + z @ joint.coupling)
