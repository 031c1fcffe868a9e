"""Samples, scores and other answers of a fitted model, as task graphs."""

import functools
import math
import uuid
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
from dask.system import CPU_COUNT
from dask.task_spec import DataNode, Task, TaskRef

from palm_dist.arrays import Array
from palm_dist.engine.blas import blas_threads
from palm_dist.engine.finite import LARGEST_TO_SQUARE, find_bad_values
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner
from palm_dist.engine.slabs import Slab, slab_bounds, slab_graph
from palm_dist.errors import InputError, require_count, require_room
from palm_dist.io.source import Source
from palm_dist.tensor.fields import density
from palm_dist.tensor.fields.field import Aligned, Field
from palm_dist.tensor.long_modes.passes.samples import compute

# Chunks of samples have a fixed size, so that one seed gives one result on every scheduler.
CHUNK_BYTES = 16 * 2**20
# The driver holds a task for each chunk and a time for each sample: at these limits, a GB or two.
MOST_CHUNKS, MOST_SAMPLES = 2**20, 10**8
# A probe reads its samples in so many runs, spread evenly over the data.
PROBED_RUNS = 8


def dense_source(source: Source) -> Source:
    if source.is_sparse:
        raise InputError(
            f"{source.name} is sparse, and a tensor model needs dense, continuous data. "
            "For counts, use SquareRootGraphicalModel."
        )
    return source


def slabs_for(source: Source, wanted: int | None = None, extra: int = 0) -> list[tuple[int, int]]:
    """Slabs for tasks that copy their samples, and make so many `extra` entries for each.

    They cover all the samples, or about the number `wanted`.
    """
    count, size = len(source), 8 * (math.prod(source.shape[1:]) + extra)
    if wanted is None or wanted >= count:
        return slab_bounds(source, int(2 * CHUNK_BYTES * source.nbytes / (count * size)))
    length = max(1, min(wanted // PROBED_RUNS, 2 * CHUNK_BYTES // size))
    starts = np.linspace(0, count - length, wanted // length).astype(int)
    return [(start, start + length) for start in starts.tolist()]


def checked_passes(source: Source, runner: Runner, wanted: int | None = None) -> Passes:
    """Over `slabs_for` new samples. A pass raises at a value that no model can take."""
    passes = Passes(source, runner, bounds=slabs_for(source, wanted))
    return passes.derived(functools.partial(_in_range, source.name))


def lazy_samples(
    field: Field, aligned: Callable[[Array], Aligned], count: int, seed: int
) -> da.Array:
    """`aligned(positions)` gives the design and the times of those samples."""
    rows = max(1, CHUNK_BYTES // field.mean.average.nbytes)
    require_count("n_samples", count, most=min(MOST_SAMPLES, MOST_CHUNKS * rows))
    sizes = [min(rows, count - start) for start in range(0, count, rows)]
    inputs = [
        (size, np.random.SeedSequence([seed, i]), aligned(i * rows + np.arange(size)))
        for i, size in enumerate(sizes)
    ]
    return _blocks("sample", _draw, field, inputs, sizes, field.normal.shape, {})


def log_densities(field: Field, source: Source) -> Array:
    with Runner() as runner:
        if density.needs_slabs(source, runner):
            return density.log_densities(field, source, runner)
        passes = Passes(source, runner, bounds=slabs_for(source))
        field.normal.sweep(functools.partial(compute, runner))
        return np.concatenate(passes.map("score", _log_density, field, source.name))


def mapped(
    label: str,
    task: Callable[[Slab, Any, Any], Array],
    model: Any,
    source: Source,
    shape: tuple[int, ...],
    part: Callable[[int, int], Any] = lambda start, stop: None,
    rows: Callable[[int, int], int] = lambda start, stop: stop - start,
) -> Any:
    """`task(slab, model, part(start, stop))`, of `rows(start, stop)` × `shape`, for all the slabs.

    The result is a lazy dask array, unless `source` is in memory.
    """
    held = rows(0, len(source)) if source.in_memory else 1
    require_room(16 * held * math.prod(shape), f"The {label}", "Ask for fewer samples or steps.")
    bounds, name = slabs_for(source, extra=math.prod(shape)), f"read-{uuid.uuid4().hex}"
    inputs = [(task, TaskRef((name, i)), part(*ends), source.name) for i, ends in enumerate(bounds)]
    sizes, graph = [rows(*ends) for ends in bounds], slab_graph(source, bounds, name)
    result = _blocks(label, _checked, model, inputs, sizes, shape, graph)
    return computed(result) if source.in_memory else result


def answered(slab: Slab, answer: Callable[[Array, Aligned], Array], _: None) -> Array:
    """A task for `mapped`."""
    return answer(slab.values, slab.aligned)


def computed(array: da.Array) -> Array:
    """Like `array.compute()`, but refused if a block cannot fit a worker."""
    keys = [(array.name, i) + (0,) * (array.ndim - 1) for i in range(array.numblocks[0])]
    with Runner() as runner:
        runner.require_room_for(array.chunksize)
        return np.concatenate(runner.compute(dict(array.dask), keys))


def _blocks(
    label: str,
    function: Any,
    model: Any,
    inputs: list[tuple[Any, ...]],
    sizes: list[int],
    shape: tuple[int, ...],
    graph: dict[Any, Any],
) -> da.Array:
    """The array whose block i, of `sizes[i]` samples, is `function(model, *inputs[i])`."""
    token = uuid.uuid4().hex
    name, model_key = f"{label}-{token}", f"model-{token}"
    graph[model_key] = DataNode(model_key, model)
    for i, arguments in enumerate(inputs):
        key = (name, i) + (0,) * len(shape)
        graph[key] = Task(
            key, _sharing_cores, len(inputs), function, TaskRef(model_key), *arguments
        )
    array: da.Array = da.Array(graph, name, (tuple(sizes), *zip(shape)), dtype=np.float64)
    return array


def _sharing_cores(blocks: int, function: Callable[..., Array], *arguments: Any) -> Array:
    """The user computes a lazy array, so no `Runner` keeps its tasks' BLAS threads apart."""
    with blas_threads(CPU_COUNT, blocks):
        return function(*arguments)


def _draw(field: Field, count: int, seed: np.random.SeedSequence, aligned: Aligned) -> Array:
    return field.draw(count, np.random.default_rng(seed), aligned)


def _log_density(slab: Slab, field: Field, name: str) -> Array:
    return _checked(field.log_density, answered, slab, None, name)


def _checked(model: Any, task: Callable[..., Array], slab: Slab, part: Any, name: str) -> Array:
    return task(_in_range(name, slab), model, part)


def _in_range(name: str, slab: Slab) -> Slab:
    if bad := find_bad_values(slab.values, slab.start, lambda x: ~(abs(x) > LARGEST_TO_SQUARE)):
        value = "infinity" if math.isinf(bad.first) else f"{bad.first:g}, whose square overflows"
        raise InputError(
            f"{name} holds {value}, in sample {bad.place[0]} at index {bad.place[1:]}."
        )
    return slab
