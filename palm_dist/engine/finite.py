"""Say where the data hold NaN or infinity."""

from dataclasses import replace

import numpy as np

from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner
from palm_dist.engine.slabs import Slab
from palm_dist.errors import InputError
from palm_dist.io.source import Source


def require_finite(source: Source, runner: Runner) -> None:
    """Raise if dense data hold NaN or infinity. It costs a pass, so call it on suspicion."""
    series = replace(source, window=None)
    found = [part for part in Passes(series, runner).map("find-nan", _non_finite) if part]
    if not found:
        return
    first = list(found[0][1])
    place = ", ".join(
        f"{axis.name or f'axis {k}'} {axis.describe(position)}"
        for k, (axis, position) in enumerate(zip(series.axes, first, strict=True))
    )
    sample = first.pop(0)
    if source.sample_axis is not None:
        first.insert(source.sample_axis, sample)
    named = any(axis.name or axis.labels is not None for axis in series.axes)
    raise InputError(
        f"{source.name} holds {sum(count for count, _ in found)} NaN or infinite value(s); the "
        f"first is at index {tuple(first)}{f': {place}' if named else ''}. Fill or drop them."
    )


def _non_finite(slab: Slab) -> tuple[int, tuple[int, ...]] | None:
    bad = ~np.isfinite(slab.values)
    if not bad.any():
        return None
    sample, *rest = map(int, np.unravel_index(bad.argmax(), bad.shape))
    return int(bad.sum()), (slab.start + sample, *rest)
