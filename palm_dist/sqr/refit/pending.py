"""A refit that waits until it is needed, and its form in a saved store."""

import warnings
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
import xarray as xr

from palm_dist.arrays import Array
from palm_dist.engine.runner import Runner
from palm_dist.sqr.distribution.budget import USE_COPULA
from palm_dist.sqr.distribution.joint import Joint, scaled
from palm_dist.sqr.refit.gaussian import normal_draws, select_covariance
from palm_dist.sqr.refit.moments import EdgeMoments, symmetric
from palm_dist.sqr.refit.stochastic import refit_by_chains
from palm_dist.sqr.table.margins import Margins


@dataclass(eq=False)
class Refit:
    """`margins` standardise z, and `moments` are those of the result."""

    margins: Margins
    moments: EdgeMoments
    result: Joint | None = None

    def of(self, joint: Joint, independent: Joint) -> Joint:
        """The joint of greatest likelihood on the edges of `joint`. It is computed once."""
        if self.result is None:
            with Runner() as runner:
                if joint.family.name == "gaussian":
                    self.result = self._normal(joint, select_covariance(runner, self.moments))
                else:
                    self._warn_if_slow(joint)
                    self.result = refit_by_chains(
                        runner, joint, independent, self.margins, self.moments
                    )
        return self.result

    def normal_rows(self, runner: Runner, joint: Joint, design: Array, seed: int) -> Array:
        """Exact draws from the refitted Gaussian `joint`, one for each row of `design`."""
        precision = scaled(-2 * joint.phi, self.margins.std)
        u = normal_draws(runner, precision, len(design), seed) + self.moments.expected(design)
        return np.asarray(self.margins.mean + self.margins.std * u)

    def _warn_if_slow(self, joint: Joint) -> None:
        if (self.margins.std > joint.family.largest_std).mean() > 0.5:
            warnings.warn(
                f"Chains over columns that are too spread out for the {joint.family.name} family "
                f"mix slowly, so this may take minutes. {USE_COPULA}",
                stacklevel=2,
            )

    def _normal(self, joint: Joint, precision: sp.csr_array) -> Joint:
        margins, unit = self.margins, self.margins.inverse_std
        phi = scaled(-precision / 2, unit)
        effects = unit[:, None] * (precision @ self.moments.loadings)
        found = Joint.from_phi(
            joint.family, phi, -2 * phi @ margins.mean - effects @ self.moments.centre
        )
        return replace(
            joint,
            theta=np.where(margins.varies, found.theta, joint.theta),
            diagonal=np.where(margins.varies, found.diagonal, joint.diagonal),
            coupling=found.coupling,
            effects=None if joint.effects is None else effects,
        )

    def to_dataset(self) -> xr.Dataset:
        content = self.moments.to_dataset()
        for field in fields(Margins):
            values = getattr(self.margins, field.name)
            content[f"margin_{field.name}"] = ("variable",) * np.ndim(values), values
        if (joint := self.result) is not None:
            pairs = self.moments.pairs
            content["joint_theta"] = "variable", joint.theta
            content["joint_diagonal"] = "variable", joint.diagonal
            content["joint_coupling"] = (
                "refit_pair",
                joint.coupling[tuple(pairs)] if pairs.size else np.empty(0),
            )
            if joint.effects is not None:
                content["joint_effects"] = ("variable", "design_column"), joint.effects
        return content

    @classmethod
    def from_dataset(cls, content: xr.Dataset, joint: Joint) -> "Refit | None":
        if "moment_pairs" not in content:
            return None
        moments, result = EdgeMoments.from_dataset(content), None
        if "joint_theta" in content:
            theta, diagonal, values = (
                content[f"joint_{k}"].values for k in ("theta", "diagonal", "coupling")
            )
            effects = content["joint_effects"].values if "joint_effects" in content else None
            coupling = symmetric(moments.pairs, values, np.zeros(len(theta)))
            result = replace(
                joint, theta=theta, diagonal=diagonal, coupling=coupling, effects=effects
            )
        stored: dict[str, Any] = {
            f.name: content[f"margin_{f.name}"].values[()] for f in fields(Margins)
        }
        return cls(Margins(**stored), moments, result)
