"""Keep large arrays aligned in memory when dask copies them to another worker.

dask leaves an array wherever it lay in the message. NumPy then copies it for every product.
"""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np


@dataclass(frozen=True, eq=False)
class Parcel:
    """A task's result, which `checks.run_checked` unwraps for the tasks that take it."""

    content: Any

    @classmethod
    def of(cls, function: Callable[..., Any], *arguments: Any) -> "Parcel":
        return cls(function(*arguments))

    def __reduce__(self) -> tuple[Any, ...]:
        frame, buffers = pickled(self.content)
        return _received, (frame, *(np.frombuffer(buffer, np.uint8) for buffer in buffers))


def pickled(value: Any) -> tuple[bytes, list[memoryview]]:
    """The pickle of `value`, and beside it the memory of its arrays, which is not copied."""
    buffers: list[pickle.PickleBuffer] = []
    frame = cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    return frame, [buffer.raw() for buffer in buffers]


def _received(frame: bytes, *buffers: Any) -> Parcel:
    return Parcel(pickle.loads(frame, buffers=[buffer.copy() for buffer in buffers]))
