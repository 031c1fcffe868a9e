"""Hide a library's warnings about a file's format, which the user can do nothing about."""

import contextlib
import threading
import warnings
from collections.abc import Iterator

from zarr.errors import UnstableSpecificationWarning

# The filters belong to the whole process: blocks that overlapped would restore each other's.
_lock = threading.RLock()


@contextlib.contextmanager
def without_format_warnings(
    category: type[Warning] = UnstableSpecificationWarning,
) -> Iterator[None]:
    """By default zarr's, about parts of its format that xarray's stores all use."""
    with _lock, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata")
        warnings.simplefilter("ignore", category)
        yield
