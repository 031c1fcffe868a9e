"""Local paths and URLs, treated alike."""

import os
from pathlib import Path
from typing import Any

import fsspec

PathLike = str | os.PathLike[str]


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
