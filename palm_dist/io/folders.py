"""Find what a folder or a pattern of names holds, where its own name does not say."""

import glob
import posixpath
from pathlib import Path

from palm_dist.errors import InputError
from palm_dist.io.formats import format_of
from palm_dist.io.options import listing
from palm_dist.io.paths import absolute, exists, filesystem_of, is_url, names_in
from palm_dist.io.write.drafts import STORE_MARKERS


def files_of(path: str) -> tuple[str | None, list[str]]:
    """The format, and the files to read. A name is a pattern only if nothing bears it."""
    kind = format_of(path)
    if kind == "NetCDF" and "*" in path and not exists(path):
        filesystem, location = filesystem_of(path)
        found = sorted(filesystem.glob(glob.escape(location).replace("[*]", "*")))
        if not found:
            raise InputError(f"No file matches {path}.")
        return kind, list(map(filesystem.unstrip_protocol, found)) if is_url(path) else found
    if kind is not None or any(exists(f"{path.rstrip('/')}/{marker}") for marker in STORE_MARKERS):
        return kind or "zarr", [path]
    names = sorted(name for name in names_in(path) if not name.startswith((".", "_")))
    for kind in ("Matrix Market", "NetCDF"):
        found = [posixpath.join(absolute(path), name) for name in names if format_of(name) == kind]
        if kind == "Matrix Market" and len(found) > 1:
            raise InputError(f"{path} holds several matrices. Choose one: {listing(found)}.")
        if found:
            return kind, found
    if any(format_of(name) == "Parquet" or "=" in name for name in names):
        return "Parquet", [path]
    return None if Path(absolute(path)).is_file() else "zarr", [path]
