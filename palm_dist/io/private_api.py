"""All that relies on what other libraries do not document. A test fails if any of it changes."""

import copy
from collections.abc import Callable
from typing import Any

import dask.array as da
import xarray as xr
import zarr
from dask.blockwise import Blockwise
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Task

# Where a variable, and each of xarray's lazy wrappers, keeps what it wraps.
_WRAPPED = ("_data", "array", "_array")


def is_loaded(variable: xr.Variable) -> bool:
    """Every public way to ask would load it."""
    return bool(variable._in_memory)


def unpinned_task(key: Any, function: Callable[..., Any], *arguments: Any) -> Task:
    """A task for whichever worker is free.

    Unless there are many, dask would put all of them on the one worker that holds their arguments.
    """
    return Task(key, function, *arguments, _data_producer=True)


def rebuilt(task: Task, function: Callable[..., Any], *arguments: Any) -> Task:
    """Another call under the same key, as pinned or unpinned as `task`."""
    return Task(task.key, function, *arguments, _data_producer=task.data_producer)


def replace_zarr_arrays(
    node: Any, replacement: Callable[[Any], Any], wrappers: tuple[type, ...] = ()
) -> Any:
    """A dask array or an xarray variable that reads `replacement(array)` for each zarr array.

    `node` is never changed, and is itself returned if nothing is replaced. Instances of
    `wrappers` count as zarr arrays.
    """

    def visit(node: Any) -> Any:
        if isinstance(node, (zarr.Array, *wrappers)):
            return replacement(node)
        if isinstance(node, da.Array):
            layers = visit_all(node.dask.layers)
            graph = layers and HighLevelGraph(layers, node.dask.dependencies)
            return da.Array(graph, node.name, node.chunks, meta=node) if graph else node
        if isinstance(node, MaterializedLayer):
            tasks = visit_all(dict(node))
            return MaterializedLayer(tasks, node.annotations) if tasks else node
        if isinstance(node, Blockwise):  # `inline_array=True` puts it among the arguments
            return visit_attribute(node, "indices")
        if isinstance(node, tuple):
            return tuple(visit_all(dict(enumerate(node))).values()) or node
        if type(node).__module__.startswith("xarray."):
            return visit_attribute(node, next((n for n in _WRAPPED if hasattr(node, n)), None))
        return node

    def visit_all(nodes: Any) -> dict[Any, Any]:
        visited = {key: visit(node) for key, node in nodes.items()}
        return visited if any(visited[key] is not nodes[key] for key in visited) else {}

    def visit_attribute(node: Any, name: str | None) -> Any:
        if name is not None and (inner := visit(getattr(node, name))) is not getattr(node, name):
            node = copy.copy(node)
            setattr(node, name, inner)
            getattr(node, "__dict__", {}).pop("_cached_dict", None)
        return node

    return visit(node)
