"""Work in progress beside an output, named so that a later run can clear what a killed one left."""

import contextlib
import errno
import os
import re
import secrets
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path

import psutil

from palm_dist.errors import ResourceError
from palm_dist.io.paths import PathLike, absolute, filesystem_of, names_in, side_by_side

STORE_MARKERS = ("zarr.json", ".zgroup", ".zarray")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_PROBE_BYTES = 2**20  # more than a file system keeps free once it has refused a write


def draft_token() -> str:
    """32 hexadecimal digits, of which the first 16 stand for this process."""
    return _owner(os.getpid()) + secrets.token_hex(8)


def abandoned_drafts(folder: PathLike, prefix: str) -> list[str]:
    """The names in `folder` of `prefix` and a token whose process does not run on this machine."""
    tokens = (re.fullmatch(f"{re.escape(prefix)}([0-9a-f]{{32}})", n) for n in names_in(folder))
    return [found[0] for found in tokens if found and not _is_running(found[1])]


@contextlib.contextmanager
def draft_folder(path: PathLike) -> Iterator[Path]:
    """A hidden folder beside the local `path`, which is removed after the block.

    If the disk fills up meanwhile, the error says so.
    """
    target = Path(absolute(path))
    prefix = f".palm-dist-draft-{zlib.crc32(os.fsencode(target.name)):08x}-"
    with contextlib.suppress(PermissionError):  # a folder may be writable and not readable
        for name in abandoned_drafts(target.parent, prefix):
            shutil.rmtree(target.parent / name, ignore_errors=True)
    folder = target.parent / f"{prefix}{draft_token()}"
    try:
        (content := folder / "content").mkdir(parents=True)
        (folder / "in use").touch()
        yield content
    except (OSError, RuntimeError) as error:
        if (cause := _lack_of_room(error, folder)) is None:
            raise
        raise OSError(cause, f"Cannot write {path}: {os.strerror(cause)}.") from error
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def require_whole(is_marked: bool, path: PathLike) -> None:
    """A run on another machine takes a draft for abandoned, and writers then make it anew."""
    if not is_marked:
        raise ResourceError(f"Another run is writing {path} too, and cleared this one's draft.")


def remove_url(url: PathLike) -> None:
    """Delete an object, or all under a prefix. A store's root goes first, so none of it opens."""
    filesystem, root = filesystem_of(url)
    keys = set(filesystem.find(root))
    markers = keys & {f"{root}/{marker}" for marker in STORE_MARKERS}
    for batch in (markers, keys - markers):
        side_by_side(filesystem.rm_file, batch)
    for folder, _, _ in list(filesystem.walk(root, topdown=False)):
        if filesystem.isdir(folder):  # not in an object store, whose folders go with their files
            filesystem.rmdir(folder)


def _owner(pid: int) -> str:
    return f"{pid:08x}{int(psutil.Process(pid).create_time()):08x}"


def _is_running(token: str) -> bool:
    try:
        return token.startswith(_owner(int(token[:8], 16)))
    except (psutil.Error, OverflowError):
        return False


def _lack_of_room(error: Exception, folder: Path) -> int | None:
    """The error number, if the disk is full. HDF5's errors do not tell, so the disk is asked."""
    if not isinstance(error, OSError) or error.errno not in _NO_ROOM:
        try:
            (folder / "probe").write_bytes(os.urandom(_PROBE_BYTES))
            return None
        except OSError as refusal:
            error = refusal
    return error.errno if error.errno in _NO_ROOM else None
