"""Everything that a model of order 3 or 4 holds, and what it adds to an SQR model's saved form."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from palm_dist.grm import sets
from palm_dist.grm.distribution.joint import RootJoint
from palm_dist.sqr.parameters import EdgeStatistics, Parameters
from palm_dist.stats.fdr import q_values


@dataclass(frozen=True)
class RootParameters(Parameters):
    """`regressions` are the pairwise ones, from which the search began.

    Attributes
    ----------
    set_statistics
        Of the joint's sets of three or more.
    """

    joint: RootJoint
    set_statistics: EdgeStatistics = field(kw_only=True)

    @classmethod
    def extending(
        cls, pairwise: Parameters, joint: RootJoint, statistics: EdgeStatistics
    ) -> "RootParameters":
        values: dict[str, Any] = vars(pairwise) | {"joint": joint}
        return cls(**values, set_statistics=statistics)

    def higher_sets(self) -> pd.DataFrame:
        """As `ModeGraph.interactions`."""
        codes, (strength, stderr, p_values) = self.joint.codes, self.set_statistics
        orders, rates = sets.orders(codes), np.empty(len(codes))
        for order in range(3, self.joint.order + 1):
            count = math.comb(self.axis.size, order)
            rates[orders == order] = q_values(p_values[orders == order], count)
        members = [tuple(sorted(set(row) - {sets.NOBODY})) for row in sets.decode(codes).tolist()]
        columns = {"order": orders, "members": pd.Series(members, dtype=object)}
        figures = {"weight": self.joint.weights, "strength": strength, "stderr": stderr}
        table = pd.DataFrame(columns | figures | {"q_value": rates})
        return table.iloc[np.argsort(-np.abs(strength), kind="stable")].reset_index(drop=True)

    def to_dataset(self) -> xr.Dataset:
        joint, content = self.joint, super().to_dataset()
        content["higher_theta"] = ("variable", "higher_root"), joint.higher_theta
        content["set_members"] = ("set", "member"), sets.decode(joint.codes)
        figures = self.set_statistics._asdict() | {"weight": joint.weights}
        return content.assign({f"set_{name}": ("set", values) for name, values in figures.items()})

    @classmethod
    def from_dataset(cls, content: xr.Dataset) -> "RootParameters":
        pairwise = Parameters.from_dataset(content)
        joint = RootJoint(
            **vars(pairwise.joint),
            higher_theta=content["higher_theta"].values,
            codes=sets.encode(content["set_members"].values),
            weights=content["set_weight"].values,
        )
        statistics = (content[f"set_{name}"].values for name in EdgeStatistics._fields)
        return cls.extending(pairwise, joint, EdgeStatistics(*statistics))
