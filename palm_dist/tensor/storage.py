"""A tensor model as the arrays of a store. docs/formats.md describes them."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
import xarray as xr

from palm_dist.arrays import constant_of
from palm_dist.io.labels import axis_variables, stored_axis
from palm_dist.nuisance.cycles import Cycles, usual_step
from palm_dist.nuisance.terms import Harmonics, Term, Trend
from palm_dist.tensor.data.mean import Mean
from palm_dist.tensor.data.noise import ModeNoise
from palm_dist.tensor.data.pair_scales import PairScales
from palm_dist.tensor.fields.times import TrainingTimes
from palm_dist.tensor.fit.inference import COLUMNS

if TYPE_CHECKING:
    from palm_dist.tensor.estimator import TensorGraphicalModel

_PARTS = ("values", "rows", "columns")


def to_dataset(model: "TensorGraphicalModel") -> xr.Dataset:
    modes = [f"mode_{k}" for k in range(len(model.psi_))]
    constant = constant_of(model.mean_)
    mean = (modes, model.mean_) if constant is None else ((), constant)
    content = xr.Dataset({"mean": mean, "alpha": ("mode", model.alpha_)})
    for k, (mode, axis) in enumerate(zip(modes, model.axes_, strict=True)):
        content.update(_matrix_variables(f"psi_{k}", mode, model.psi_[k]))
        if model._predictive:
            content.update(_matrix_variables(f"predictive_{k}", mode, model._predictive[k]))
        content[f"scales_{k}"] = (mode, model.scales_[k])
        content = content.assign_coords(axis_variables(axis, mode))
    content = content.merge(model._time_dataset(), combine_attrs="no_conflicts")
    if (effects := model._regression.effects) is not None:
        first = modes[0] if effects.shape[1] == len(model.mean_) else "every_step"
        content["effects"] = (("effect", first, *modes[1:]), effects)
    if model._clock is not None:
        content["times"] = (("sample", "sample_step"), model._clock.training)
        content.attrs["cycles"] = model._clock.cycles.to_plain()
        content.attrs["times_are_estimable"] = model._clock.is_estimable
    content.update(_pair_scale_variables(model._pair_scales))
    if model._statistics is not None:
        content = content.assign(
            {f"edge_{c}": ("edge", model._statistics[c].values) for c in COLUMNS}
        )
        content.attrs["effective_samples"] = model.effective_samples_
    return content.assign_attrs(scale=model.scale_, mode_names=[a.name for a in model.axes_])


def read_dataset(model: "TensorGraphicalModel", content: xr.Dataset) -> None:
    names = content.attrs["mode_names"]
    model.psi_ = _stored_matrices(content, "psi")
    model.mean_, model.alpha_ = content["mean"].to_numpy(), content["alpha"].to_numpy()
    if not model.mean_.ndim:
        model.mean_ = np.broadcast_to(model.mean_, _sizes(content))
    model.scale_ = content.attrs["scale"]
    model.scales_ = [
        np.asarray(content.get(f"scales_{k}", np.ones(size)))
        for k, size in enumerate(model.mean_.shape)
    ]
    model._predictive = _stored_matrices(content, "predictive") or None
    model._pair_scales = _stored_pair_scales(content)
    model._read_time(content)
    effects, times = (
        content[name].to_numpy() if name in content else None for name in ("effects", "times")
    )
    model._regression = Mean(model.mean_, effects, Cycles.from_plain(content.attrs.get("cycles")))
    if (cycles := model._regression.cycles) and times is not None:
        model._clock = TrainingTimes(cycles, times, content.attrs["times_are_estimable"])
    if "effective_samples" in content.attrs:
        model.effective_samples_ = content.attrs["effective_samples"]
        model._statistics = pd.DataFrame({c: content[f"edge_{c}"].values for c in COLUMNS})
    model._set_axes(tuple(stored_axis(content, f"mode_{k}", n) for k, n in enumerate(names)))


def from_format_2(content: xr.Dataset) -> xr.Dataset:
    """It had two columns for each wave in any order, and for a trend one of them was zero."""
    if not (stored := content.attrs.get("cycles")):
        return content
    origin, is_dated, centre = stored["origin"], stored["dated"], np.array(stored["centre"])
    step = 1 / 24 if is_dated else usual_step(np.unique(content["times"]))
    terms, columns = list[Term](), list[int]()
    for k, (_, frequency) in sorted(enumerate(stored["waves"]), key=lambda wave: not wave[1][1]):
        if frequency:
            name = f"{1 / frequency / step:.10g}{'h' * is_dated}"
            terms.append(Harmonics(name, 1 / frequency, 1, origin))
        else:
            terms.append(Trend(origin, origin + stored["span"]))
        columns += range(2 * k, 2 * k + terms[-1].width)
    given = content.sizes["effect"] - len(centre)
    return content.isel(effect=[*range(given), *(given + k for k in columns)]).assign_attrs(
        cycles=Cycles(tuple(terms), is_dated, centre[columns]).to_plain(),
        times_are_estimable=not is_dated and len(columns) == len(centre),
    )


def _sizes(content: xr.Dataset) -> list[int]:
    return [content.sizes[f"mode_{k}"] for k in range(content.sizes["mode"])]


def _matrix_variables(name: str, mode: str, matrix: Any) -> dict[str, Any]:
    if not sp.issparse(matrix):
        return {name: ((mode, f"{mode}_other"), matrix)}
    entries = sp.coo_array(matrix)
    parts = zip(_PARTS, (entries.data, entries.row, entries.col), strict=True)
    return {f"{name}_{part}": (f"{name}_entry", values) for part, values in parts}


def _stored_matrices(content: xr.Dataset, prefix: str) -> list[Any]:
    """One for each mode, or none."""
    matrices = []
    for k, size in enumerate(_sizes(content)):
        if (name := f"{prefix}_{k}") in content:
            matrices.append(content[name].to_numpy())
        elif f"{name}_values" in content:
            values, rows, columns = (content[f"{name}_{part}"].to_numpy() for part in _PARTS)
            matrices.append(sp.csr_array((values, (rows, columns)), (size, size)))
    return matrices


def _pair_scale_variables(scales: Any) -> dict[str, Any]:
    if not isinstance(scales, PairScales):
        return {} if scales is None else {"pair_scales": ("pair", scales)}
    variables: dict[str, Any] = {
        f"noise_{k}": (("noise_part", f"mode_{k}"), np.array([m.s, m.q, m.c, m.by_slice]))
        for k, m in enumerate(scales.modes)
    }
    return variables | {
        "noise_divisor": ("mode", [m.observations for m in scales.modes]),
        "noise_tau": ("mode", [m.tau for m in scales.modes]),
    }


def _stored_pair_scales(content: xr.Dataset) -> Any:
    if "noise_tau" not in content:
        return content["pair_scales"].to_numpy() if "pair_scales" in content else None
    modes = []
    for k, tau in enumerate(content["noise_tau"].to_numpy()):
        s, q, c, by_slice = content[f"noise_{k}"].to_numpy()
        modes.append(ModeNoise(s, q, c, float(content["noise_divisor"][k]), by_slice, float(tau)))
    return PairScales(modes)
