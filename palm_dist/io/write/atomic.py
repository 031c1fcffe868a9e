"""Outputs that appear whole or not at all, on a disk or at a URL."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

from palm_dist.errors import InputError, ResourceError
from palm_dist.io.formats import FORMATS, format_of, import_extra
from palm_dist.io.paths import PathLike, absolute, exists, filesystem_of, is_url, side_by_side
from palm_dist.io.write.drafts import (
    STORE_MARKERS,
    abandoned_drafts,
    draft_folder,
    draft_token,
    remove_url,
    require_whole,
)

_WRITERS = {"Parquet": "pyarrow", "NetCDF": "netCDF4"}


def require_writable(path: PathLike, overwrite: bool) -> None:
    """Raise now, before any long work, if `path` could not or must not be written."""
    _require_free(path, overwrite)
    if is_url(path):
        _require_writable_url(path)
        return
    target = Path(absolute(path))
    is_store = any((target / marker).exists() for marker in STORE_MARKERS)
    if target.is_dir() and not is_store and any(target.iterdir()):
        raise InputError(f"{path} is a folder of other files, so it will not be replaced.")
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {target.parent}.")
    if not os.access(target.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: the folder {target.parent} is read-only.")


def require_disk_space(path: PathLike, needed: float) -> None:
    """Refuse now what would fill a disk that others may share."""
    if not is_url(path) and needed > (free := shutil.disk_usage(Path(absolute(path)).parent).free):
        from dask.utils import format_bytes

        raise ResourceError(
            f"{path} would take at least {format_bytes(int(needed))}, but its disk has "
            f"{format_bytes(free)} free."
        )


def require_target(path: PathLike, overwrite: bool, formats: Collection[str]) -> str:
    """The format that `path` names. Raise unless it is one of `formats` and can be written."""
    found = format_of(path)
    if found is None or found not in formats:
        suffixes = [next(key for key in FORMATS if FORMATS[key] == name) for name in formats]
        raise InputError(f"Cannot write {path}: its name must end in {' or '.join(suffixes)}.")
    if found in _WRITERS:
        import_extra(_WRITERS[found])
    require_writable(path, overwrite)
    filesystem, root = filesystem_of(path)
    if is_url(path) and filesystem.isdir(root):
        is_store = any(filesystem.exists(f"{root}/{marker}") for marker in STORE_MARKERS)
        if not (is_store and found == "zarr"):
            raise InputError(f"{path} is a folder of other files, so it will not be replaced.")
    return found


@contextlib.contextmanager
def staged(path: PathLike, overwrite: bool) -> Iterator[Path]:
    """Yield a temporary name to write a local file or folder to, then move it to `path`."""
    require_writable(path, overwrite)
    target = Path(absolute(path))
    with draft_folder(path) as folder:
        draft, replaced = folder / target.name, folder.with_name("replaced")
        yield draft
        _flush(draft)
        require_whole(folder.with_name("in use").exists(), path)
        require_writable(path, overwrite)
        try:
            if target.is_dir() or (target.exists() and draft.is_dir()):
                target.rename(replaced)  # a rename can replace only a file with a file
            draft.replace(target)
        finally:
            if replaced.exists() and not target.exists():
                replaced.rename(target)


@contextlib.contextmanager
def staged_file(path: PathLike, overwrite: bool) -> Iterator[Path]:
    """Yield a local name to write one file to, then move or upload it to `path`."""
    if not is_url(path):
        with staged(path, overwrite) as draft:
            yield draft
        return
    filesystem, location = filesystem_of(path)
    name = location.rpartition("/")[2]
    with draft_folder(Path(tempfile.gettempdir(), name)) as folder:
        yield folder / name
        _require_free(path, overwrite)
        filesystem.put_file(str(folder / name), location)


@contextlib.contextmanager
def staged_store(path: PathLike, overwrite: bool) -> Iterator[str]:
    """Yield a location to write a format 3 zarr group to, then move it to `path`."""
    if not is_url(path):
        with staged(path, overwrite) as local:
            yield str(local)
        return
    url, ending = absolute(path).rstrip("/"), f".draft-{draft_token()}"
    parent, _, name = url.rpartition("/")
    for stale in abandoned_drafts(parent, f"{name}.draft-"):
        remove_url(f"{parent}/{stale}")
    filesystem, root = filesystem_of(url)
    draft = root + ending
    try:
        yield url + ending
        require_whole(filesystem.exists(f"{draft}/zarr.json"), path)
        _require_free(path, overwrite)
    except BaseException:
        remove_url(url + ending)
        raise
    # Object stores cannot rename. A store opens only through its root's metadata, so that is
    # removed first and copied last; a failure in between leaves the finished draft.
    remove_url(url)
    content = [key for key in filesystem.find(draft) if key != f"{draft}/zarr.json"]
    for keys in (content, [f"{draft}/zarr.json"]):
        side_by_side(lambda key: filesystem.cp_file(key, root + key.removeprefix(draft)), keys)
    remove_url(url + ending)


def _require_free(path: PathLike, overwrite: bool) -> None:
    if exists(path) and not overwrite:
        raise InputError(f"{path} already exists. Replace it with --overwrite (overwrite=True).")


def _require_writable_url(url: PathLike) -> None:
    """Only a write shows that the bucket exists, and that these credentials may write to it."""
    if os.fspath(url).startswith(("http://", "https://")):
        raise InputError(f"Cannot write {url}: web addresses can only be read.")
    filesystem, root = filesystem_of(url)
    probe = f"{root}.draft-{draft_token()}"
    try:
        filesystem.pipe_file(probe, b"")
    except OSError as error:
        raise InputError(f"Cannot write {url}: {str(error).rstrip('.')}.") from error
    with contextlib.suppress(PermissionError):  # an account may add objects and not delete them
        filesystem.rm_file(probe)


def _flush(draft: Path) -> None:
    """Or a late error would go unseen, and a machine that crashes could keep only the new name."""
    for written in draft.rglob("*") if draft.is_dir() else [draft]:
        if written.is_file():
            with written.open("r+b") as file:
                os.fsync(file.fileno())
