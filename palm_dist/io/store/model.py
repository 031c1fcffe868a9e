"""A model on disk: a zarr group that xarray opens. docs/formats.md describes it."""

import json
import re
from typing import Any

import numpy as np
import xarray as xr
import zarr
from zarr.buffer.cpu import Buffer
from zarr.codecs import ZstdCodec
from zarr.storage import MemoryStore

from palm_dist.errors import InputError, ResourceError
from palm_dist.io.arrays.zarr_region import refuse_pickle
from palm_dist.io.paths import (
    PathLike,
    absolute,
    exists,
    explained_access,
    filesystem_of,
    is_url,
    names_in,
    side_by_side,
    zarr_store,
)
from palm_dist.io.write.atomic import require_writable, staged
from palm_dist.io.write.drafts import abandoned_drafts, draft_token, remove_url, require_whole
from palm_dist.io.write.format_warnings import without_format_warnings

FORMAT = "palm_dist model"
FORMAT_VERSION = 3
_CONTENT_FOLDER = re.compile("content-[0-9a-f]{32}")


def require_model_target(path: PathLike, overwrite: bool) -> None:
    """Raise unless a model may be saved at `path`. Only a model is ever replaced."""
    names = names_in(path) if is_url(path) else []
    is_left_by_killed_save = bool(names) and all(map(_CONTENT_FOLDER.fullmatch, names))
    require_writable(path, overwrite or is_left_by_killed_save)
    if not is_left_by_killed_save and exists(path) and _header(path).get("format") != FORMAT:
        raise InputError(f"{path} is not a palm_dist model, so it will not be replaced.")


def write_model(path: PathLike, content: xr.Dataset, overwrite: bool) -> None:
    require_model_target(path, overwrite)
    header = {"format": FORMAT, "format_version": FORMAT_VERSION}
    if not is_url(path):
        with staged(path, overwrite) as draft:
            _write(content.assign_attrs(header), draft)
        return
    # Object stores cannot rename. There, the content gets a folder of its own, and one atomic
    # write of the root's metadata points to it.
    url, folder = absolute(path).rstrip("/"), f"content-{draft_token()}"
    filesystem, root = filesystem_of(url)
    previous = _header(path).get("folder")
    try:
        _write(content.assign_attrs(header), f"{url}/{folder}")
        require_whole(filesystem.exists(f"{root}/{folder}/zarr.json"), path)
        attributes = header | {"folder": folder}
        metadata = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
        filesystem.pipe_file(f"{root}/zarr.json", json.dumps(metadata).encode())
    finally:
        known = {folder, previous, *abandoned_drafts(url, "content-")}
        for unused in known - {_header(path).get("folder")}:
            if _CONTENT_FOLDER.fullmatch(str(unused)):
                remove_url(f"{url}/{unused}")


def read_model(path: PathLike) -> xr.Dataset:
    attributes = _header(path)
    if attributes.get("format") != FORMAT:
        cause = "is not a palm_dist model" if exists(path) else "does not exist"
        raise InputError(f"{path} {cause}.")
    version = attributes.get("format_version")
    if not isinstance(version, int):
        raise InputError(f"The model {path} is damaged: its format version is {version!r}.")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this palm_dist reads up to "
            f"{FORMAT_VERSION}. Upgrade palm_dist."
        )
    try:
        return _read(f"{absolute(path).rstrip('/')}/{attributes.get('folder', '')}")
    except (InputError, ResourceError):
        raise
    except (FileNotFoundError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"The model {path} is damaged: {error}") from error


def _read(location: str) -> xr.Dataset:
    """Fetch each file by name, so that a lost one is noticed and no server has to list them."""
    filesystem, root = filesystem_of(location)
    files: dict[str, Any] = {}

    def fetch(key: str) -> None:
        try:
            files[key] = Buffer.from_bytes(filesystem.cat_file(f"{root}/{key}"))
        except FileNotFoundError:
            raise FileNotFoundError(f"{key} is missing.") from None

    fetch("zarr.json")
    names = json.loads(files["zarr.json"].to_bytes())["attributes"]["arrays"]
    side_by_side(fetch, (f"{name}/zarr.json" for name in names))
    store = MemoryStore(files, read_only=True)
    chunks = []
    for name in names:
        refuse_pickle(array := zarr.open_array(store, path=name, mode="r", zarr_format=3))
        keys = map(array.metadata.encode_chunk_key, np.ndindex(array.cdata_shape))
        chunks += [f"{name}/{key}" for key in keys if array.size]
    side_by_side(fetch, chunks)
    with without_format_warnings():  # its lock also covers xarray's own changes to the filters
        content: xr.Dataset = xr.open_zarr(store, chunks=None, consolidated=False, zarr_format=3)
        return content.load()


def _write(content: xr.Dataset, location: PathLike) -> None:
    content = content.copy().assign_attrs(arrays=sorted(map(str, content.variables)))
    # With a checksum, a changed bit is an error and not another number.
    compressors = (ZstdCodec(checksum=True),)
    for variable in content.variables.values():
        variable.encoding = {"compressors": compressors}
    store = zarr_store(location, read_only=False)
    with without_format_warnings():
        content.to_zarr(
            store,
            mode="w-",
            zarr_format=3,
            consolidated=False,
            write_empty_chunks=True,
            chunkmanager_store_kwargs={"scheduler": "sync"},  # workers may not see this place
        )


def _header(path: PathLike) -> dict[str, Any]:
    """The attributes of the root, if `path` is a zarr group."""
    filesystem, root = filesystem_of(path)
    try:
        with explained_access(path):
            stored = filesystem.cat_file(f"{root}/zarr.json")
        return dict(json.loads(stored)["attributes"])
    except (FileNotFoundError, NotADirectoryError, json.JSONDecodeError, KeyError, TypeError):
        return {}
