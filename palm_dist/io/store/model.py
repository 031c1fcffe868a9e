"""A model on disk: a zarr group that xarray opens. docs/formats.md describes it."""

import json
import re
import uuid
import warnings
from typing import Any

import fsspec
import xarray as xr
import zarr
from zarr.codecs import ZstdCodec

from palm_dist.errors import InputError
from palm_dist.io.arrays.zarr_region import refuse_pickle
from palm_dist.io.paths import PathLike, absolute, exists, is_url
from palm_dist.io.write.atomic import require_writable, staged

FORMAT = "palm_dist model"
FORMAT_VERSION = 2
_CONTENT_FOLDER = re.compile("content-[0-9a-f]{32}")


def require_model_target(path: PathLike, overwrite: bool) -> None:
    """Raise unless a model may be saved at `path`. Only a model is ever replaced."""
    if is_url(path) and all(map(_CONTENT_FOLDER.fullmatch, _entries(path))):
        return  # nothing is there, or only what a killed save left
    require_writable(path, overwrite)
    if exists(path) and _root_attributes(path).get("format") != FORMAT:
        raise InputError(f"{path} is not a palm_dist model, so it will not be replaced.")


def write_model(path: PathLike, content: xr.Dataset, overwrite: bool) -> None:
    require_model_target(path, overwrite)
    header = {"format": FORMAT, "format_version": FORMAT_VERSION}
    if not is_url(path):
        with staged(path, overwrite) as draft:
            _write(content.assign_attrs(header), str(draft))
        return
    # Object stores cannot rename. There, the content gets a folder of its own, and one atomic
    # write of the root's metadata points to it.
    url, folder = absolute(path).rstrip("/"), f"content-{uuid.uuid4().hex}"
    filesystem, root = fsspec.url_to_fs(url)
    previous = _root_attributes(path).get("folder")
    try:
        _write(content.assign_attrs(header), f"{url}/{folder}")
        attributes = header | {"folder": folder}
        metadata = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
        filesystem.pipe_file(f"{root}/zarr.json", json.dumps(metadata).encode())
    finally:
        filesystem.invalidate_cache()
        for unused in {folder, previous} - {None, _root_attributes(path).get("folder")}:
            if _CONTENT_FOLDER.fullmatch(str(unused)) and filesystem.exists(f"{root}/{unused}"):
                filesystem.rm(f"{root}/{unused}", recursive=True)


def read_model(path: PathLike) -> xr.Dataset:
    attributes = _root_attributes(path)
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
        return _read(absolute(path), attributes.get("folder"))
    except InputError:
        raise
    except (FileNotFoundError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"The model {path} is damaged: {error}") from error


def _read(location: str, folder: str | None) -> xr.Dataset:
    group = zarr.open_group(location, path=folder, mode="r", use_consolidated=False)
    with warnings.catch_warnings(action="ignore"):  # about stray files, such as .DS_Store
        arrays = dict(group.arrays())
        for name in set(group.attrs["arrays"]) | set(arrays):  # type: ignore[arg-type]
            if name not in arrays or arrays[name].nchunks_initialized < arrays[name].nchunks:
                raise FileNotFoundError(f"part of {name!r} is missing.")
            refuse_pickle(arrays[name])
        content: xr.Dataset = xr.open_zarr(
            location, group=folder, chunks=None, consolidated=False, zarr_format=3
        ).load()
    return content


def _write(content: xr.Dataset, location: str) -> None:
    content = content.copy().assign_attrs(arrays=sorted(map(str, content.variables)))
    # With a checksum, a changed bit is an error and not another number.
    compressors = (ZstdCodec(checksum=True),)
    for variable in content.variables.values():
        variable.encoding = {"compressors": compressors}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", zarr.errors.UnstableSpecificationWarning)
        content.to_zarr(
            location, mode="w-", zarr_format=3, consolidated=False, write_empty_chunks=True
        )


def _entries(url: PathLike) -> list[str]:
    """The names under `url`, or its own if it is a file."""
    filesystem, root = fsspec.url_to_fs(absolute(url))
    filesystem.invalidate_cache()
    found = filesystem.ls(root, detail=False) if filesystem.exists(root) else []
    return [name.rstrip("/").rpartition("/")[2] for name in found]


def _root_attributes(path: PathLike) -> dict[str, Any]:
    try:
        return dict(zarr.open_group(absolute(path), mode="r", zarr_format=3).attrs)
    except (FileNotFoundError, NotADirectoryError, TypeError, ValueError):
        return {}
