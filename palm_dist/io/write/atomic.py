"""Outputs that appear whole or not at all, on a disk or at a URL."""

import contextlib
import os
import tempfile
import uuid
from collections.abc import Collection, Iterator
from pathlib import Path

import fsspec

from palm_dist.errors import InputError
from palm_dist.io.formats import FORMATS, format_of, import_extra
from palm_dist.io.paths import PathLike, absolute, exists, is_url

STORE_MARKERS = ("zarr.json", ".zgroup", ".zarray")
_WRITERS = {"Parquet": "pyarrow", "NetCDF": "netCDF4", "GraphML": "networkx"}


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


def require_target(path: PathLike, overwrite: bool, formats: Collection[str]) -> str:
    """The format that `path` names. Raise unless it is one of `formats` and can be written."""
    found = format_of(path)
    if found is None or found not in formats:
        suffixes = [next(key for key in FORMATS if FORMATS[key] == name) for name in formats]
        raise InputError(f"Cannot write {path}: its name must end in {' or '.join(suffixes)}.")
    if found in _WRITERS:
        import_extra(_WRITERS[found])
    require_writable(path, overwrite)
    filesystem, root = fsspec.url_to_fs(absolute(path))
    if is_url(path) and filesystem.isdir(root):
        is_store = any(filesystem.exists(f"{root}/{marker}") for marker in STORE_MARKERS)
        if not (is_store and found == "zarr"):
            raise InputError(f"{path} is a folder of other files, so it will not be replaced.")
    return found


@contextlib.contextmanager
def staged_file(path: PathLike, overwrite: bool) -> Iterator[Path]:
    """Yield a local name to write one file to, then move or upload it to `path`."""
    if not is_url(path):
        with staged(path, overwrite) as draft:
            yield draft
        return
    filesystem, location = fsspec.url_to_fs(absolute(path))
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder) / Path(location).name
        yield draft
        require_writable(path, overwrite)
        filesystem.put_file(str(draft), location)


@contextlib.contextmanager
def staged_store(path: PathLike, overwrite: bool) -> Iterator[str]:
    """Yield a location to write a format 3 zarr group to, then move it to `path`."""
    if not is_url(path):
        with staged(path, overwrite) as local:
            yield str(local)
        return
    url, ending = absolute(path).rstrip("/"), f".draft-{uuid.uuid4().hex}"
    filesystem, root = fsspec.url_to_fs(url)
    draft = root + ending
    try:
        yield url + ending
        filesystem.invalidate_cache()
        require_writable(path, overwrite)
    except BaseException:
        if exists(url + ending):
            filesystem.rm(draft, recursive=True)
        raise
    # Object stores cannot rename. A store opens only through its root's metadata, so that is
    # removed first and copied last; a failure in between leaves the finished draft.
    if filesystem.exists(root):
        for marker in STORE_MARKERS:
            if filesystem.exists(f"{root}/{marker}"):
                filesystem.rm_file(f"{root}/{marker}")
        if filesystem.exists(root):
            filesystem.rm(root, recursive=True)
    content = [key for key in filesystem.find(draft) if key != f"{draft}/zarr.json"]
    for keys in (content, [f"{draft}/zarr.json"]):
        filesystem.copy(keys, [root + key.removeprefix(draft) for key in keys])
    filesystem.rm(draft, recursive=True)
