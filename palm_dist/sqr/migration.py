"""A saved table model of format 1 or 2, as format 3 holds it."""

from typing import Any

import numpy as np
import scipy.sparse as sp
import xarray as xr

from palm_dist.nuisance.cycles import Cycles
from palm_dist.nuisance.terms import Harmonics, Term, Trend
from palm_dist.sqr.parameters import EdgeStatistics, unshrunk


def from_format_2(content: xr.Dataset) -> xr.Dataset:
    content, settings = content.copy(), content.attrs["parameters"]
    if settings["alpha"] != "auto":  # a number used to leave cycles in
        content.attrs["parameters"] = settings | {"cycles": False}
    if "edge_strength" in content:
        content = _with_final_statistics(content)
    if (plain := content.attrs.get("adjustment")) is not None:
        content.attrs["adjustment"] = plain | {"cycles": None}
        if "span" in plain:
            content = _with_terms(content, plain)
    return content


def _with_final_statistics(content: xr.Dataset) -> xr.Dataset:
    """Format 2 held the refit's own, and a cycle's share of each column beside them."""

    def coupling(prefix: str) -> sp.csr_array:
        data, rows, columns = (content[f"{prefix}phi_{k}"].values for k in ("data", "row", "col"))
        off, shape = (rows != columns) & (data != 0), (len(content["theta"]),) * 2
        return sp.csr_array((2 * data[off], (rows[off], columns[off])), shape)

    refit = EdgeStatistics(*(content[f"edge_{name}"].values for name in EdgeStatistics._fields))
    std = content["spread"].values
    cyclic = content["cyclic"].values if "cyclic" in content else np.zeros_like(std)
    final = unshrunk(refit, coupling(""), coupling("node_"), std, cyclic[:, np.newaxis])
    return content.assign({f"edge_{k}": ("edge", v) for k, v in final._asdict().items()})


def _with_terms(content: xr.Dataset, plain: dict[str, Any]) -> xr.Dataset:
    """Its columns in time were a trend, then all the cosines, then all the sines."""
    is_dated, count = "adjustment_rhythm_means" not in content, len(plain["periods"])
    names = (
        f"{24 * period:.10g}h" if is_dated else f"{period:.10g}" for period in plain["periods"]
    )
    terms: list[Term] = [Harmonics(*pair, 1) for pair in zip(names, plain["periods"], strict=True)]
    terms += [Trend(plain["span"][0], plain["span"][1], is_held=True)] if plain["span"] else []
    content.attrs["adjustment"]["cycles"] = Cycles(tuple(terms), is_dated).to_plain()

    waves, trend = np.arange(2 * count).reshape(2, -1).T.ravel(), np.arange(len(terms) - count)
    order = np.append(waves + len(trend), trend)
    before = content["adjustment_typical"].shape[1] - 2
    if "adjustment_bend_knots" in content:
        covariates, knots = content["adjustment_bend_knots"].shape
        before += covariates * (knots - 2)
    mixing, starts = content["adjustment_mixing"].values.copy(), [1 + before]
    if plain["crosses"]:  # the features come again, after the size's spline
        starts.append(
            starts[0] + len(order) + max(1, len(plain["knots"]) - 1) * bool(plain["knots"]) + before
        )
    for start in starts:
        mixing[start : start + len(order)] = mixing[start + order]
    content["adjustment_mixing"] = content["adjustment_mixing"].copy(data=mixing)
    if is_dated:
        return content
    amplitudes = content["adjustment_rhythm_amplitudes"]
    return content.assign(
        adjustment_phase_means=content["adjustment_rhythm_means"],
        adjustment_phase_stds=content["adjustment_rhythm_stds"],
        adjustment_phase_amplitudes=amplitudes.copy(data=amplitudes.values[waves]),
        adjustment_phase_trend_mean=("trend", np.empty(0)),
        adjustment_phase_trend_covariance=(("trend", "other_trend"), np.empty((0, 0))),
    )
