"""Local paths and URLs, treated alike and literally: `*`, `?` and `[` are just characters."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import fsspec

from palm_dist.errors import InputError
from palm_dist.io.retry import back_off

PathLike = str | os.PathLike[str]
_REQUESTS_AT_ONCE = 16  # to an object store, whose latency is what takes the time


def is_url(path: PathLike) -> bool:
    return "://" in os.fspath(path) and not os.fspath(path).startswith("file://")


def absolute(path: PathLike) -> str:
    """A form of `path` that means the same in any working directory, with `/` on Windows too."""
    if is_url(path):
        return os.fspath(path)
    return Path(os.fspath(path).removeprefix("file://")).expanduser().absolute().as_posix()


def filesystem_of(path: PathLike) -> tuple[Any, str]:
    """fsspec's file system for `path`, and the location in it.

    Its `rm`, `copy`, `cat` and `get` expand wildcards: use `rm_file` and the like.
    """
    if not is_url(path):
        return fsspec.filesystem("file"), absolute(path)
    try:
        filesystem, location = fsspec.url_to_fs(os.fspath(path), **_storage_options(path))
    except (ImportError, ValueError) as error:  # fsspec names the package, or the unknown protocol
        raise InputError(f"Cannot open {path}: {error}") from error
    return filesystem, location.rstrip("/")


def zarr_store(path: PathLike, read_only: bool = True) -> Any:
    """The store to give zarr or xarray in place of `path`."""
    from zarr.storage import FsspecStore, LocalStore

    if not is_url(path):
        return LocalStore(absolute(path), read_only=read_only)
    return FsspecStore.from_url(os.fspath(path).rstrip("/"), _storage_options(path), read_only)


def exists(path: PathLike) -> bool:
    filesystem, location = filesystem_of(path)
    with explained_access(path):
        return bool(filesystem.exists(location))


def file_size(path: PathLike) -> int:
    filesystem, location = filesystem_of(path)
    return int(filesystem.size(location))


def open_file(path: PathLike, mode: str = "rb", **options: Any) -> Any:
    """Open one file in a `with` block."""
    return fsspec.core.OpenFile(*filesystem_of(path), mode, **options)


@contextlib.contextmanager
def on_disk(path: str) -> Iterator[str]:
    """For a library that opens only local files: a URL is copied for the length of the block."""
    if not is_url(path):
        yield absolute(path)
        return
    with tempfile.TemporaryDirectory() as folder, open_file(path) as remote:
        copy = Path(folder, path.partition("?")[0].rpartition("/")[2])
        with copy.open("wb") as local:
            shutil.copyfileobj(remote, local)
        yield str(copy)


def names_in(path: PathLike) -> list[str]:
    """The names of what the folder holds, if there is one."""
    filesystem, root = filesystem_of(path)
    if not is_url(path):  # fsspec would ask the disk about each entry
        return [entry.name for entry in Path(root).iterdir()] if Path(root).is_dir() else []
    with explained_access(path):
        found = filesystem.ls(root, detail=False) if filesystem.isdir(root) else []
    return [name.rstrip("/").rpartition("/")[2] for name in found]


def side_by_side(request: Callable[[str], Any], locations: Iterable[str]) -> list[Any]:
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
        return list(threads.map(request, locations))


@contextlib.contextmanager
def explained_access(path: PathLike) -> Iterator[None]:
    """Say what to do if a bucket refuses the block's requests."""
    try:
        yield
    except Exception as error:
        is_refusal = (
            isinstance(error, PermissionError) or type(error).__name__ == "NoCredentialsError"
        )
        if not (is_refusal and os.fspath(path).startswith(("s3://", "s3a://"))):
            raise
        raise InputError(
            f"Cannot open {path}: {str(error).rstrip('.')}. Check your AWS credentials or, if the "
            "bucket is public, ask for anonymous access: set FSSPEC_S3_ANON=true before starting."
        ) from error


def _storage_options(url: PathLike) -> dict[str, Any]:
    """A cached listing would hide the files that others have written since."""
    is_http = os.fspath(url).startswith(("http://", "https://"))
    return {"middlewares": (back_off,)} if is_http else {"use_listings_cache": False}
