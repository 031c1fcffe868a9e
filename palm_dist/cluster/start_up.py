"""For the processes that are ours: the command's and the workers'."""

import atexit
import gc

# Of Python's middle generation. The young ones, which free a fit's garbage, are left as they are.
COLLECTIONS_BEFORE_A_FULL_ONE = 1000


def collect_garbage_seldom() -> None:
    """The libraries make a million objects that never die, and a full collection visits them all.

    That is a sixth of the time to load them, to compile a kernel, and to exit.
    """
    gc.set_threshold(*gc.get_threshold()[:2], COLLECTIONS_BEFORE_A_FULL_ONE)
    atexit.register(gc.freeze)
