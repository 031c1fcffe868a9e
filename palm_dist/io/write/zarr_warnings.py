"""Hide zarr's warnings about parts of its format that xarray's stores all use."""

import contextlib
import threading
import warnings
from collections.abc import Iterator

from zarr.errors import UnstableSpecificationWarning

# The filters belong to the whole process: blocks that overlapped would restore each other's.
_lock = threading.RLock()


@contextlib.contextmanager
def without_format_warnings() -> Iterator[None]:
    with _lock, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata")
        warnings.simplefilter("ignore", UnstableSpecificationWarning)
        yield
