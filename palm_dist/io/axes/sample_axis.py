"""Choose the axis that holds the samples, and move it to the front."""

from dataclasses import replace

from palm_dist.errors import InputError
from palm_dist.io.arrays.memory import canonical_csr
from palm_dist.io.arrays.zarr_region import ZarrRegion
from palm_dist.io.options import SampleAxis
from palm_dist.io.source import Axis, Schema, Source, axis_names, find_axis


def with_usual_sample_axis(source: Source, schema: Schema | None) -> Source:
    """The axis that a model has no mode for, or that the reader found, or else the first."""
    if source.ndim < 2:
        return source
    modes = [] if schema is None else [axis.name for axis in schema.axes]
    if len(modes) == source.ndim:  # a series, whose windows run along the first mode
        modes = modes[1:]
    others = [k for k, axis in enumerate(source.axes) if not axis.name or axis.name not in modes]
    if len(others) == 1:
        return with_sample_axis(source, others[0])
    source = with_sample_axis(source, source.usual_sample_axis or 0)
    first = source.axes[0]
    if first.name in ("sample", "cell", "barcode"):
        return source
    return source.noting(
        f"Taking the {first.size} entries along {first.name or 'the first axis'} as the samples. "
        "If they are not, give --sample-axis: a name, a position, or none."
    )


def with_sample_axis(source: Source, sample_axis: SampleAxis) -> Source:
    axes = source.array_axes
    position = None if sample_axis is None else find_axis(axes, sample_axis)
    if position is None and sample_axis is not None:
        raise InputError(
            f"{source.name} has no axis {sample_axis!r}. Its axes are: {axis_names(axes)}."
        )
    if position == 0:
        return source
    if source.window is not None or source.sample_axis != 0:
        raise InputError(f"The sample axis of {source.name} has been chosen already.")
    if position is None:
        array = source.read().toarray() if source.is_sparse else source.array
        return replace(source, array=array, array_axes=(Axis(1), *axes), sample_axis=None)
    axes = (axes[position], *axes[:position], *axes[position + 1 :])
    if source.is_sparse:
        return replace(source, array=canonical_csr(source.read().T, source.name), array_axes=axes)
    if isinstance(source.array, ZarrRegion):
        source = replace(source, array=replace(source.array, sample_axis=position))
    return replace(source, array_axes=axes, sample_axis=position)
