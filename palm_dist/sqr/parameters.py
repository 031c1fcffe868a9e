"""Everything that a Square Root model holds, and its form in a saved store."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
import xarray as xr

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.io.labels import axis_variables, stored_axis
from palm_dist.io.source import Axis
from palm_dist.sqr.adjustment.design import Adjustment
from palm_dist.sqr.copula.cells import COPULA, Cells
from palm_dist.sqr.copula.joint import CopulaRefit
from palm_dist.sqr.distribution.joint import Joint
from palm_dist.sqr.distribution.log_partition import LogPartition
from palm_dist.sqr.distribution.mean_field import closest_independent
from palm_dist.sqr.distribution.normalisability import require_normalisable
from palm_dist.sqr.families import Family, family_named
from palm_dist.sqr.refit.pending import Refit

# In standard errors. Below, the refit is mostly luck, and the penalised fit ranks edges better.
UNSHRUNK_SCORES = (3.0, 5.0)


class EdgeStatistics(NamedTuple):
    """One value for each edge, in order of source and target."""

    strength: Array
    stderr: Array
    p_value: Array


@dataclass(frozen=True)
class Parameters:
    """The fitted state.

    Attributes
    ----------
    regressions
        The separate regressions that `joint` was made of.
    independent
        The edgeless model of the training data; None for given parameters.
    conditional_std : (p,)
        Of each z, given the rest.
    runaway : int array
        The nodes of a mode far from the training data.
    largest_total
        The largest row total of the training data.
    statistics, effective_samples
        None for given parameters, and for models of format 1.
    depths : (n,) or None
        Of the training rows.
    refit
        What gives the `law`; None if that is `joint`.
    cells
        The copula's margins. All the joints are then Gaussian, and of its latent variables.
    log_partition
        The best estimate so far, less the joint's offset.
    """

    axis: Axis
    joint: Joint
    regressions: Joint
    independent: Joint | None
    conditional_std: Array
    alpha: float = 0.0
    shrinkage: float = 1.0
    runaway: Array = field(default_factory=lambda: np.empty(0, np.int64))
    largest_total: float = math.inf
    statistics: EdgeStatistics | None = None
    effective_samples: float | None = None
    adjustment: Adjustment = field(default_factory=Adjustment.none)
    depths: Array | None = None
    refit: Refit | CopulaRefit | None = None
    cells: Cells | None = None
    log_partition: LogPartition | None = None

    @classmethod
    def given(cls, family: Family, phi: Any, theta: Any) -> "Parameters":
        joint, axis = _checked_joint(family, phi, theta)
        mean, std = _typical(joint)
        joint = joint.centred(mean, std)
        return cls(axis, joint, joint, None, std)

    @property
    def family_name(self) -> str:
        return self.joint.family.name if self.cells is None else COPULA

    @property
    def has_exact_draws(self) -> bool:
        return self.refit is not None and self.joint.family.name == "gaussian"

    def to_dataset(self) -> xr.Dataset:
        content = xr.Dataset(coords=axis_variables(self.axis, "variable"))
        joints = {"": self.joint, "node_": self.regressions, "independent_": self.independent}
        for prefix, joint in joints.items():
            if joint is not None:
                entries = joint.phi.tocoo()
                content[f"{prefix}theta"] = "variable", joint.theta
                if joint.effects is not None:
                    content[f"{prefix}effects"] = ("variable", "design_column"), joint.effects
                for name in ("row", "col", "data"):
                    content[f"{prefix}phi_{name}"] = f"{prefix}entry", getattr(entries, name)
        content["centre"] = "variable", self.joint.centre
        content["spread"] = "variable", self.conditional_std
        content["runaway"] = "variable", np.isin(np.arange(self.axis.size), self.runaway)
        content["largest_total"] = self.largest_total
        if (best := self.log_partition) is not None:
            content["log_partition"] = "log_partition_field", np.array(best, float)
        if self.statistics is not None:
            content = content.assign(
                {f"edge_{k}": ("edge", v) for k, v in self.statistics._asdict().items()}
            )
        if self.depths is not None:
            content["depth"] = "row", self.depths
        plain = self.adjustment.to_plain()
        for name in [name for name, value in plain.items() if isinstance(value, np.ndarray)]:
            dims = [f"adjustment_{name}_{k}" for k in range(plain[name].ndim)]
            content[f"adjustment_{name}"] = dims, plain.pop(name)
        for part in (self.refit, self.cells):
            if part is not None:
                content.update(part.to_dataset())
        return content.assign_attrs(
            adjustment=plain,
            effective_samples=self.effective_samples,
            family=self.family_name,
            axis_name=None if self.axis.name is None else str(self.axis.name),
            alpha=self.alpha,
            shrinkage=self.shrinkage,
        )

    @classmethod
    def from_dataset(cls, content: xr.Dataset) -> "Parameters":
        attributes = content.attrs
        family = family_named(
            "gaussian" if attributes["family"] == COPULA else attributes["family"]
        )
        axis = stored_axis(content, "variable", attributes["axis_name"])

        def values(name: str) -> Any:
            return content[name].values if name in content else None

        def joint(prefix: str) -> Joint:
            data, *places = (content[f"{prefix}phi_{n}"].values for n in ("data", "row", "col"))
            phi = sp.csr_array((data, tuple(places)), shape=(axis.size, axis.size))
            stored = Joint.from_phi(family, phi, content[f"{prefix}theta"].values)
            return replace(
                stored, centre=content["centre"].values, effects=values(f"{prefix}effects")
            )

        independent = joint("independent_") if "independent_theta" in content else None
        cells, estimate = Cells.from_dataset(content), None
        if "log_partition" in content:
            value, stderr, effective, n_steps, converged = content["log_partition"].values.tolist()
            estimate = LogPartition(value, stderr, effective, int(n_steps), bool(converged))
        statistics, adjustment = None, Adjustment.none()
        if "edge_strength" in content:
            statistics = EdgeStatistics(
                *(values(f"edge_{name}") for name in EdgeStatistics._fields)
            )
        if "adjustment" in attributes:
            names = [str(name) for name in content if str(name).startswith("adjustment_")]
            arrays = {name.removeprefix("adjustment_"): values(name) for name in names}
            adjustment = Adjustment.from_plain(attributes["adjustment"] | arrays)
        return cls(
            axis,
            joint(""),
            joint("node_"),
            independent,
            content["spread"].values,
            attributes["alpha"],
            attributes["shrinkage"],
            np.flatnonzero(content["runaway"].values),
            float(content["largest_total"]),
            statistics,
            attributes.get("effective_samples"),
            adjustment,
            values("depth"),
            Refit.from_dataset(content, joint(""))
            if cells is None
            else CopulaRefit.from_dataset(content, cells),
            cells,
            estimate,
        )


def upper_pairs(matrix: sp.csr_array) -> tuple[Array, Array, Array]:
    """The rows, columns and values of the entries above the diagonal, in that order."""
    entries = matrix.sorted_indices().tocoo()
    upper = entries.row < entries.col
    return entries.row[upper], entries.col[upper], entries.data[upper]


def edge_table(
    coupling: sp.csr_array, regressions: sp.csr_array, std: Array, statistics: EdgeStatistics | None
) -> pd.DataFrame:
    """The columns of `GraphicalModel._edge_table`.

    Without `statistics`, the strength is the regressions' mean 2Φ_st, times the conditional
    standard deviations `std` of z_s and z_t. For the Gaussian that is the partial correlation.
    """
    rows, columns, values = upper_pairs(coupling)
    one = other = np.empty(0)
    if len(rows):
        one, other = regressions[rows, columns], regressions[columns, rows]
    table = {
        "mode": np.zeros(len(rows), np.int64),
        "source": rows.astype(np.int64),
        "target": columns.astype(np.int64),
        "weight": values / 2,
        "strength": (one + other) / 2 * std[rows] * std[columns],
    }
    table |= statistics._asdict() if statistics else {}
    # The two ends' variances come from separate regressions, so their product can overshoot.
    table["strength"] = np.clip(table["strength"], -1.0, 1.0)
    return pd.DataFrame(table | {"both": (one != 0) & (other != 0)})


def unshrunk(
    refit: EdgeStatistics,
    coupling: sp.csr_array,
    regressions: sp.csr_array,
    std: Array,
    cyclic: Array,
) -> EdgeStatistics:
    """With the refit's strength for edges that are clear of the noise, and else the penalised one.

    A pair that no regression chose, but a larger set brought in, has only the refit's.
    The standard error takes in the bias that `Noise.cyclic` allows.
    """
    penalised = edge_table(coupling, regressions, std, None)["strength"].to_numpy()
    scores = np.abs(refit.strength) / np.maximum(refit.stderr, 1e-300)
    share = np.interp(np.nan_to_num(scores), UNSHRUNK_SCORES, (0, 1))
    # Where yes-or-no columns nearly always agree, a refit leaves no variance, and so no unit.
    share = np.where(penalised == 0, 1.0, share * (np.abs(refit.strength) > np.abs(penalised)))
    sources, targets, _ = upper_pairs(coupling)
    stderr = np.hypot(refit.stderr, np.vecdot(cyclic[sources], cyclic[targets]))
    return refit._replace(strength=share * refit.strength + (1 - share) * penalised, stderr=stderr)


def _checked_joint(family: Family, phi: Any, theta: Any) -> tuple[Joint, Axis]:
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


def _typical(joint: Joint) -> tuple[Array, Array]:
    """With no data, the mean and standard deviation of each z among typical neighbours."""
    try:
        typical = closest_independent(joint, None)
    except InputError:  # counts too large to work with: `sample` and `score` will say so
        return np.zeros(len(joint.theta)), np.full(len(joint.theta), 0.5)
    moments = joint.family.moments(typical.diagonal, typical.theta)
    return moments.mean, np.sqrt(moments.variance)
