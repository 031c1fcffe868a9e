"""A tensor model as the arrays of a store. docs/formats.md describes them."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from palm_dist.io.labels import axis_variables, stored_axis
from palm_dist.tensor.data.clock import Clock
from palm_dist.tensor.data.mean import Mean
from palm_dist.tensor.fit.inference import COLUMNS

if TYPE_CHECKING:
    from palm_dist.tensor.estimator import TensorGraphicalModel


def to_dataset(model: "TensorGraphicalModel") -> xr.Dataset:
    modes = [f"mode_{k}" for k in range(len(model.psi_))]
    content = xr.Dataset({"mean": (modes, model.mean_), "alpha": ("mode", model.alpha_)})
    for k, (mode, axis) in enumerate(zip(modes, model.axes_, strict=True)):
        content[f"psi_{k}"] = ((mode, f"{mode}_other"), model.psi_[k])
        if model._predictive:
            content[f"predictive_{k}"] = ((mode, f"{mode}_other"), model._predictive[k])
        content[f"scales_{k}"] = (mode, model.scales_[k])
        content = content.assign_coords(axis_variables(axis, mode))
    content = content.merge(model._time_dataset(), combine_attrs="no_conflicts")
    drift = model._regression.snapshot()
    if (effects := drift["effects"]) is not None:
        first = modes[0] if effects.shape[1] == len(model.mean_) else "every_step"
        content["effects"] = (("effect", first, *modes[1:]), effects)
    if model._clock is not None:
        content["times"] = (("sample", "sample_step"), model._clock.training)
        content.attrs["cycles"] = drift["cycles"]
    if model._pair_scales is not None:
        content["pair_scales"] = ("pair", model._pair_scales)
    if model._statistics is not None:
        content = content.assign(
            {f"edge_{c}": ("edge", model._statistics[c].values) for c in COLUMNS}
        )
        content.attrs["effective_samples"] = model.effective_samples_
    return content.assign_attrs(scale=model.scale_, mode_names=[a.name for a in model.axes_])


def read_dataset(model: "TensorGraphicalModel", content: xr.Dataset) -> None:
    names = content.attrs["mode_names"]
    model.psi_ = [content[f"psi_{k}"].to_numpy() for k in range(len(names))]
    model.mean_, model.alpha_ = content["mean"].to_numpy(), content["alpha"].to_numpy()
    model.scale_ = content.attrs["scale"]
    model.scales_ = [
        np.asarray(content.get(f"scales_{k}", np.ones(size)))
        for k, size in enumerate(model.mean_.shape)
    ]
    if "predictive_0" in content:
        model._predictive = [content[f"predictive_{k}"].to_numpy() for k in range(len(names))]
    model._read_time(content)
    effects, times, model._pair_scales = (
        content[name].to_numpy() if name in content else None
        for name in ("effects", "times", "pair_scales")
    )
    drift = {"mean": model.mean_, "effects": effects, "cycles": content.attrs.get("cycles")}
    model._regression = Mean.from_snapshot(drift | {"used share": 0.0})
    if model._regression.cycles and times is not None:
        model._clock = Clock(model._regression.cycles, times)
    if "effective_samples" in content.attrs:
        model.effective_samples_ = content.attrs["effective_samples"]
        model._statistics = pd.DataFrame({c: content[f"edge_{c}"].values for c in COLUMNS})
    model._set_axes(tuple(stored_axis(content, f"mode_{k}", n) for k, n in enumerate(names)))
