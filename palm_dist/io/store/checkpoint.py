"""Snapshots from which a killed fit resumes."""

import dataclasses
import io
import json
import os
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import fsspec
import numpy as np

from palm_dist import __version__
from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.io.paths import PathLike, absolute, is_url

_DRAFT = ".draft-"
_IDENTITY = ("settings.npz", "digest.npz")
_VERSION = "palm_dist version"  # only recorded: a later release takes up an earlier one's progress


class Checkpoint:
    """A folder of named snapshots, each replaced atomically. With no path, nothing is stored.

    A snapshot is any nesting of arrays, numbers, text, None, lists, tuples, dicts with text keys,
    named tuples and dataclasses. It is stored as `.npz` with a JSON outline, never as a pickle.

    Parameters
    ----------
    settings
        Everything but the data that decides the result. A checkpoint with others is refused,
        unless it holds no progress, as when the fit that made it refused its data.
    """

    def __init__(self, path: PathLike | None, settings: Mapping[str, Any]) -> None:
        self.path = path
        if path is None:
            return
        self._filesystem, self._root = fsspec.url_to_fs(absolute(path))
        self._is_remote = is_url(path)
        ours = {_VERSION: __version__, **settings}
        ours = json.loads(json.dumps(ours, default=lambda value: np.asarray(value).tolist()))
        theirs = self.load("settings")
        if theirs is None:
            self._create()
            self.save("settings", ours)
        elif changed := [
            k for k in ours | theirs if k != _VERSION and ours.get(k) != theirs.get(k)
        ]:
            details = (f"{key} was {theirs.get(key)!r}, not {ours.get(key)!r}" for key in changed)
            self._require_no_progress(f"other settings or data: {'; '.join(details)}")
            self.save("settings", ours)
        for name in self._listing():
            if name.startswith(_DRAFT):
                self._filesystem.rm_file(f"{self._root}/{name}")

    def require_same_data(self, digest: int) -> None:
        """Record the digest of the data, or compare it with the recorded one."""
        recorded = self.load("digest")
        if recorded != digest:
            self._require_no_progress("other data")
            self.save("digest", digest)

    def save(self, name: str, snapshot: Any) -> None:
        if self.path is None:
            return
        arrays: dict[str, Any] = {}
        outline = json.dumps(_outline(snapshot, arrays))
        buffer = io.BytesIO()
        np.savez(buffer, outline=np.frombuffer(outline.encode(), np.uint8), **arrays)
        target = f"{self._root}/{name}.npz"
        if self._is_remote:  # an object appears whole or not at all
            self._filesystem.pipe_file(target, buffer.getvalue())
        else:
            draft = f"{self._root}/{_DRAFT}{uuid.uuid4().hex}"
            with self._filesystem.open(draft, "wb") as file:
                file.write(buffer.getbuffer())
                file.flush()
                os.fsync(file.fileno())  # or a machine that crashes could keep only the new name
            Path(draft).replace(target)

    def load(self, name: str, types: Iterable[type] = ()) -> Any:
        """The snapshot, or None. `types` are the named tuples and dataclasses that it may hold."""
        if self.path is None:
            return None
        try:
            stored = self._filesystem.cat_file(f"{self._root}/{name}.npz")
        except (FileNotFoundError, NotADirectoryError):
            return None
        try:
            with np.load(io.BytesIO(stored), allow_pickle=False) as arrays:
                outline = json.loads(arrays["outline"].tobytes())
                return _rebuild(outline, arrays, {kind.__name__: kind for kind in types})
        except Exception as error:
            raise InputError(
                f"{name}.npz in the checkpoint {self.path} is damaged ({error}). "
                "Delete the checkpoint to start again."
            ) from error

    def _create(self) -> None:
        if self._filesystem.isfile(self._root) or any(
            not name.startswith(_DRAFT) for name in self._listing()
        ):
            raise InputError(f"{self.path} exists and is not a checkpoint. Choose another path.")
        if not self._is_remote:
            self._filesystem.makedirs(self._root, exist_ok=True)

    def _listing(self) -> list[str]:
        self._filesystem.invalidate_cache()
        if not self._filesystem.isdir(self._root):
            return []
        return [name.rpartition("/")[2] for name in self._filesystem.ls(self._root, detail=False)]

    def _require_no_progress(self, cause: str) -> None:
        if any(not name.startswith((_DRAFT, *_IDENTITY)) for name in self._listing()):
            raise InputError(
                f"The checkpoint {self.path} comes from {cause}. Delete it, or choose another path."
            )


def _outline(value: Any, arrays: dict[str, Array]) -> Any:
    if isinstance(value, np.ndarray):
        if value.dtype.hasobject:
            raise TypeError("A snapshot cannot hold an array of objects, which would be pickled.")
        arrays[name := str(len(arrays))] = value
        return {"array": name}
    if isinstance(value, np.generic):
        return value.item()
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {"type": type(value).__name__, "fields": _outline(fields, arrays)}
    if hasattr(value, "_asdict"):
        return {"type": type(value).__name__, "fields": _outline(value._asdict(), arrays)}
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise TypeError("The keys of a dict in a snapshot must be text.")
        return {"dict": {key: _outline(item, arrays) for key, item in value.items()}}
    if isinstance(value, tuple):
        return {"tuple": _outline(list(value), arrays)}
    if isinstance(value, list):
        return [_outline(item, arrays) for item in value]
    return value


def _rebuild(outline: Any, arrays: Mapping[str, Array], types: dict[str, type]) -> Any:
    match outline:
        case {"array": name}:
            return arrays[name]
        case {"type": name, "fields": fields}:
            return types[name](**_rebuild(fields, arrays, types))
        case {"dict": items}:
            return {key: _rebuild(item, arrays, types) for key, item in items.items()}
        case {"tuple": items}:
            return tuple(_rebuild(items, arrays, types))
        case list():
            return [_rebuild(item, arrays, types) for item in outline]
    return outline
