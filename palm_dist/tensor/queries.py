"""Sampling, scoring and forecasting as task graphs."""

import uuid
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import DataNode, Task, TaskRef

from palm_dist.arrays import Array
from palm_dist.engine.finite import require_finite
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner
from palm_dist.engine.slabs import Slab, slab_bounds, slab_graph
from palm_dist.errors import InputError
from palm_dist.io.source import Source
from palm_dist.tensor.data.mean import Mean
from palm_dist.tensor.distribution import TensorNormal
from palm_dist.tensor.sylvester.forecast import Forecaster

# Chunks of samples have a fixed size, so that one seed gives one result on every scheduler.
CHUNK_BYTES = 16 * 2**20

Aligned = dict[str, Array]


def lazy_samples(
    normal: TensorNormal, mean: Mean, aligned: Callable[[Array], Aligned], count: int, seed: int
) -> da.Array:
    """`aligned(positions)` gives the design and the times of those samples."""
    rows = max(1, CHUNK_BYTES // normal.mean.nbytes)
    sizes = [min(rows, count - start) for start in range(0, count, rows)]
    inputs = [
        (size, np.random.SeedSequence([seed, i]), aligned(i * rows + np.arange(size)))
        for i, size in enumerate(sizes)
    ]
    return _blocks("sample", _draw, (normal, mean), inputs, sizes, normal.mean.shape, {})


def log_densities(normal: TensorNormal, mean: Mean, source: Source) -> Array:
    with Runner() as runner:
        densities = np.concatenate(Passes(source, runner).map("score", _log_density, normal, mean))
        if not np.isfinite(densities).all():
            require_finite(source, runner)
    return densities


def lazy_forecast(forecaster: Forecaster, source: Source, mode: int, steps: int) -> da.Array:
    growth = 8 / source.dtype.itemsize * (2 + steps / source.shape[mode + 1])
    if source.window is not None:
        growth *= source.window.overlap + 1
    bounds, name = slab_bounds(source, int(4 * CHUNK_BYTES / growth)), f"read-{uuid.uuid4().hex}"
    shape = (*source.shape[1 : mode + 1], steps, *source.shape[mode + 2 :])
    inputs = [(TaskRef((name, i)), steps, source.name) for i in range(len(bounds))]
    sizes = [stop - start for start, stop in bounds]
    graph = slab_graph(source, bounds, name)
    return _blocks("forecast", _forecast, forecaster, inputs, sizes, shape, graph)


def computed(array: da.Array) -> Array:
    """Like `array.compute()`, but with BLAS and dask sharing the cores."""
    keys = [(array.name, i) + (0,) * (array.ndim - 1) for i in range(array.numblocks[0])]
    with Runner() as runner:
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
        graph[key] = Task(key, function, TaskRef(model_key), *arguments)
    array: da.Array = da.Array(graph, name, (tuple(sizes), *zip(shape)), dtype=np.float64)
    return array


def _draw(
    model: tuple[TensorNormal, Mean], count: int, seed: np.random.SeedSequence, aligned: Aligned
) -> Array:
    normal, mean = model
    samples = normal.draw(count, np.random.default_rng(seed))
    if aligned:
        samples += mean.drift(aligned)
    return samples


def _log_density(slab: Slab, normal: TensorNormal, mean: Mean) -> Array:
    return normal.log_density(mean.without_drift(slab))


def _forecast(forecaster: Forecaster, slab: Slab, steps: int, name: str) -> Array:
    if not (finite := np.isfinite(slab.values)).all():
        sample, *rest = map(int, np.unravel_index(finite.argmin(), finite.shape))
        raise InputError(
            f"{name} holds NaN or infinity, in sample {slab.start + sample} at index {tuple(rest)}."
        )
    return forecaster.mean(slab.values, steps)
