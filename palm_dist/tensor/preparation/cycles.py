"""The design stage of a fit: which terms in time are taken out of each entry."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.slabs import Slab
from palm_dist.io.source import Axis, Source
from palm_dist.nuisance.cycles import Clock, as_setting
from palm_dist.nuisance.probe import Probe, Series
from palm_dist.nuisance.selection import FEWEST_STEPS, select_terms
from palm_dist.nuisance.terms import Term
from palm_dist.tensor.data.series import probed_entries

# The probe adds up the series of so many entries, or of fewer, to read no more than so many values.
ENTRIES, VALUES = 256, 2**21
# Of samples that are too large for a worker, it reads so many slices of each mode.
CORNER = 8


def seek_cycles(
    passes: Passes, clock: Clock, reads_whole_samples: bool
) -> Callable[[], list[Term]]:
    """A call that gives the terms that the samples show.

    Their series are gathered by the first pass that is made before that call, if any is.
    """
    source = passes.source
    steps = _steps(source)
    if len(distinct := np.unique(steps)) < FEWEST_STEPS:
        return list
    probe = Probe.planned(clock.times[distinct])
    probe = replace(probe, positions=distinct[probe.positions])
    places = np.unique(steps, return_index=True)[1][np.searchsorted(distinct, probe.positions)]
    reader = passes if reads_whole_samples else Passes(_corner(source), passes.runner)
    count = min(ENTRIES, max(probe.width, VALUES // len(places)))
    task = partial(_entries, np.divmod(places, steps.shape[1]), source.window is not None, count)
    series = reader.alongside("series", task, operator.add)

    def found() -> list[str]:
        filled = probe.filled(series().values, source.aligned.get("design"))
        return as_setting(select_terms(filled, clock))

    return lambda: clock.terms(passes.cached("cycles", None, found))


def _steps(source: Source) -> Array:
    """Shape (samples, lags): where each sample, or each of its frames, lies in the series."""
    if source.window is None:
        return np.arange(len(source))[:, np.newaxis]
    starts = source.window.first_steps(source.array_axes[0].size)
    return np.add.outer(starts, np.arange(source.window.length))


def _corner(source: Source) -> Source:
    where = [slice(None if k == source.sample_axis else CORNER) for k in range(source.ndim)]
    axes = (Axis(min(axis.size, CORNER)) for axis in source.array_axes[1:])
    return replace(
        source, array=source.array[tuple(where)], array_axes=(source.array_axes[0], *axes)
    )


def _entries(places: tuple[Array, Array], has_lags: bool, count: int, slab: Slab) -> Series:
    """Of the samples and lags in `places` that this slab has."""
    (samples, lags), values = places, slab.values if has_lags else slab.values[:, np.newaxis]
    own = slice(*np.searchsorted(samples, [slab.start, slab.start + len(values)]))
    frames = samples[own, np.newaxis] - slab.start, lags[own, np.newaxis]
    where = *frames, *(probed_entries(values.shape[2:], count) if values.ndim > 2 else ())
    return Series(values[where].astype(float))
