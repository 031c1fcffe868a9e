"""Local paths and URLs, and outputs that appear whole or not at all."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import fsspec

from palm_dist.errors import InputError

PathLike = str | os.PathLike[str]
STORE_MARKERS = ("zarr.json", ".zgroup", ".zarray")


def is_url(path: PathLike) -> bool:
    return "://" in os.fspath(path) and not os.fspath(path).startswith("file://")


def absolute(path: PathLike) -> str:
    """A form of `path` that means the same to a worker with another working directory."""
    if is_url(path):
        return os.fspath(path)
    return str(Path(os.fspath(path).removeprefix("file://")).expanduser().absolute())


def exists(path: PathLike) -> bool:
    filesystem, location = fsspec.url_to_fs(absolute(path))
    return bool(filesystem.exists(location))


def file_size(path: PathLike) -> int:
    filesystem, location = fsspec.url_to_fs(absolute(path))
    return int(filesystem.size(location))


def open_file(path: PathLike, mode: str = "rb", **options: Any) -> Any:
    """Open one file in a `with` block. Unlike `fsspec.open`, `*` and `[` are just characters."""
    filesystem, location = fsspec.url_to_fs(absolute(path))
    return fsspec.core.OpenFile(filesystem, location, mode, **options)


def require_writable(path: PathLike, overwrite: bool) -> None:
    """Raise now, before any long work, if `path` could not or must not be written."""
    if exists(path) and not overwrite:
        raise InputError(f"{path} already exists. Replace it with --overwrite (overwrite=True).")
    if is_url(path):
        return
    target = Path(absolute(path))
    is_store = any((target / marker).exists() for marker in STORE_MARKERS)
    if target.is_dir() and not is_store and any(target.iterdir()):
        raise InputError(f"{path} is a folder of other files, so it will not be replaced.")
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {target.parent}.")
    if not os.access(target.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: the folder {target.parent} is read-only.")


@contextlib.contextmanager
def staged(path: PathLike, overwrite: bool) -> Iterator[Path]:
    """Yield a temporary name to write a local file or folder to, then move it to `path`."""
    require_writable(path, overwrite)
    target = Path(absolute(path))
    with tempfile.TemporaryDirectory(
        prefix=f".{target.name}.", dir=target.parent, ignore_cleanup_errors=True
    ) as folder:
        draft, replaced = Path(folder) / target.name, Path(folder) / f"{target.name}.replaced"
        yield draft
        require_writable(path, overwrite)
        try:
            if target.is_dir() or (target.exists() and draft.is_dir()):
                target.rename(replaced)  # a rename can replace only a file with a file
            draft.replace(target)
        finally:
            if replaced.exists() and not target.exists():
                replaced.rename(target)
