"""For the processes that are ours: the command's and the workers'."""

import atexit
import gc
import importlib
import sys
import threading
from types import ModuleType
from typing import Any

# Of Python's middle generation. The young ones, which free a fit's garbage, are left as they are.
COLLECTIONS_BEFORE_A_FULL_ONE = 1000


def collect_garbage_seldom() -> None:
    """The libraries make a million objects that never die, and a full collection visits them all.

    That is a sixth of the time to load them, to compile a kernel, and to exit.
    """
    gc.set_threshold(*gc.get_threshold()[:2], COLLECTIONS_BEFORE_A_FULL_ONE)
    atexit.register(gc.freeze)


def defer_import(name: str) -> None:
    """Let `import name` succeed at once, and load the module when something is taken from it.

    `importlib.util.LazyLoader` will not do: a later import statement makes it load.
    """
    stand_in, lock = ModuleType(name), threading.Lock()

    def attribute(key: str) -> Any:
        if key.startswith("__") and key not in ("__path__", "__all__"):
            raise AttributeError(key)  # `inspect` and `pickle` ask every module for these
        with lock:
            if sys.modules.get(name) is stand_in:
                del sys.modules[name]
        return getattr(importlib.import_module(name), key)

    vars(stand_in)["__getattr__"] = attribute
    sys.modules.setdefault(name, stand_in)
