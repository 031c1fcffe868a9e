"""Everything that a Square Root model holds, and its form in a saved store."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp
import xarray as xr

from palm_dist.arrays import Array
from palm_dist.io.labels import axis_variables, stored_axis
from palm_dist.io.source import Axis
from palm_dist.sqr.distribution.joint import Joint
from palm_dist.sqr.distribution.log_partition import LogPartition
from palm_dist.sqr.families import family_named
from palm_dist.sqr.queries import Law


@dataclass(frozen=True)
class Parameters:
    """A law, the regressions that it came from, and each z's conditional standard deviation."""

    axis: Axis
    law: Law
    regressions: Joint
    spread: Array
    alpha: float
    shrinkage: float

    def to_dataset(self) -> xr.Dataset:
        law = self.law
        content = xr.Dataset(coords=axis_variables(self.axis, "variable"))
        joints = {"": law.joint, "node_": self.regressions, "independent_": law.independent}
        for prefix, joint in joints.items():
            if joint is not None:
                entries = joint.phi.tocoo()
                content[f"{prefix}theta"] = "variable", joint.theta
                for name in ("row", "col", "data"):
                    content[f"{prefix}phi_{name}"] = f"{prefix}entry", getattr(entries, name)
        content["centre"] = "variable", law.joint.centre
        content["spread"] = "variable", self.spread
        content["runaway"] = "variable", np.isin(np.arange(self.axis.size), law.runaway)
        content["largest_total"] = law.largest_total
        if (best := law.best_estimate) is not None:
            content["log_partition"] = "log_partition_field", np.array(best, float)
        return content.assign_attrs(
            family=law.joint.family.name,
            axis_name=None if self.axis.name is None else str(self.axis.name),
            alpha=self.alpha,
            shrinkage=self.shrinkage,
        )

    @classmethod
    def from_dataset(cls, content: xr.Dataset) -> "Parameters":
        attributes = content.attrs
        family = family_named(attributes["family"])
        axis = stored_axis(content, "variable", attributes["axis_name"])

        def joint(prefix: str) -> Joint:
            data, *places = (content[f"{prefix}phi_{n}"].values for n in ("data", "row", "col"))
            phi = sp.csr_array((data, tuple(places)), shape=(axis.size, axis.size))
            stored = Joint.from_phi(family, phi, content[f"{prefix}theta"].values)
            return replace(stored, centre=content["centre"].values)

        independent = joint("independent_") if "independent_theta" in content else None
        runaway = np.flatnonzero(content["runaway"].values)
        law = Law(joint(""), independent, runaway, float(content["largest_total"]))
        if "log_partition" in content:
            value, stderr, effective, n_steps, converged = content["log_partition"].values.tolist()
            saved = LogPartition(value, stderr, effective, int(n_steps), bool(converged))
            law.estimates["saved"] = saved
        spread = content["spread"].values
        return cls(axis, law, joint("node_"), spread, attributes["alpha"], attributes["shrinkage"])
