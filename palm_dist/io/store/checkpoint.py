"""Snapshots from which a killed fit resumes. docs/formats.md describes the files."""

import copy
import io
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from palm_dist import __version__
from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.io.paths import PathLike, explained_access, filesystem_of, is_url, names_in
from palm_dist.io.write.atomic import require_writable, staged

FORMAT_VERSION = 2
_DRAFTS = (".palm-dist-draft-", ".draft-")  # the second is format 1's
_IDENTITY = ("settings", "digest")
_FORMAT_1_DEFAULTS = {
    "alpha": "auto",
    "center": True,
    "family": "poisson",
    "loss": "likelihood",
    "penalty": "l1",
    "solver": "surrogate",
    "stabilize": "auto",
    "standardize": True,
    "tol": 1e-6,
}


class Checkpoint:
    """A folder of named snapshots, each replaced atomically. With no path, nothing is stored.

    A snapshot is any nesting of arrays, numbers, text, None, lists, tuples and dicts with text
    keys. Its keys are part of the format, so a model spells them out.

    Parameters
    ----------
    settings
        Everything but the data that decides the result. A checkpoint with others is refused,
        unless it holds no progress, as when the fit that made it refused its data.
    defaults
        The default of each setting that has one, which stands for it in older checkpoints.

    Attributes
    ----------
    format_1_settings : dict
        The settings under which the snapshots of `load_format_1` were made, if there are any.
    """

    def __init__(
        self,
        path: PathLike | None,
        settings: Mapping[str, Any],
        defaults: Mapping[str, Any] | None = None,
    ) -> None:
        self.path, self._prefix = path, ""
        self.format_1_settings: dict[str, Any] = {}
        self._unsaved_settings: dict[str, Any] | None = None
        if path is None:
            return
        self._filesystem, self._root = filesystem_of(path)
        self._is_remote = is_url(path)
        self._adopt(path, _as_json(settings), _as_json(defaults or {}))

    def stage(self, name: str) -> "Checkpoint":
        """The same folder, for a later stage of a fit whose snapshots have the same names."""
        other = copy.copy(self)
        other._prefix = f"{self._prefix}{name}-"
        return other

    def detach(self) -> None:
        """Save and load nothing from now on: what follows is not what a resumed fit would do."""
        self.path = None

    def require_same_data(self, digest: int) -> None:
        """Record the digest of the data, or compare it with the recorded one."""
        if self._read("digest")[1] != digest:
            self._require_no_progress("other data")
            self._write("digest", digest)

    def save(self, name: str, snapshot: Any) -> None:
        if self.path is None:
            return
        if self._unsaved_settings is not None:
            self._save_settings(self._unsaved_settings)
        self._write(self._prefix + name, snapshot)

    def load(self, name: str) -> Any:
        """The snapshot that `save` stored, or None."""
        version, snapshot = self._read(self._prefix + name)
        return snapshot if version == FORMAT_VERSION else None

    def load_format_1(self, name: str) -> Any:
        """The snapshot of format 1, or None. Each of its records is a dict of its fields.

        Settings that it does not record may have any value now, so check it or only start from it.
        """
        version, snapshot = self._read(self._prefix + name)
        return snapshot if version == 1 else None

    def names(self) -> list[str]:
        """The snapshots that hold progress, of any format."""
        files = [] if self.path is None else names_in(self.path)
        found = (name.removesuffix(".npz") for name in files if name.endswith(".npz"))
        return sorted(name for name in found if name not in _IDENTITY and name[0] != ".")

    def _adopt(self, path: PathLike, settings: dict[str, Any], defaults: dict[str, Any]) -> None:
        version, stored = self._read("settings")
        if stored is None:
            self._create(path)
        elif version == 1:
            self.format_1_settings = {k: v for k, v in stored.items() if k != "palm_dist version"}
            recorded = {k: v for k, v in settings.items() if k in defaults} | {
                k: v
                for k, v in self.format_1_settings.items()
                if not (v == _FORMAT_1_DEFAULTS.get(k) and settings.get(k) == defaults.get(k))
            }
            self._require_same_settings(recorded, settings)
        else:
            self.format_1_settings = stored["format 1 settings"]
            if stored["settings"] == settings:
                return
            self._require_same_settings(defaults | stored["settings"], defaults | settings)
        if self.names():  # until this fit adds progress, what is there keeps its own settings
            self._unsaved_settings = settings
        else:
            self._save_settings(settings)

    def _require_same_settings(self, theirs: dict[str, Any], ours: dict[str, Any]) -> None:
        if changed := [key for key in ours | theirs if ours.get(key) != theirs.get(key)]:
            details = (f"{key} was {theirs.get(key)!r}, not {ours.get(key)!r}" for key in changed)
            self._require_no_progress(f"other settings or data: {'; '.join(details)}")

    def _require_no_progress(self, cause: str) -> None:
        if self.names():
            raise InputError(
                f"The checkpoint {self.path} comes from {cause}. Delete it, or choose another path."
            )

    def _save_settings(self, settings: dict[str, Any]) -> None:
        record = {"settings": settings, "format 1 settings": self.format_1_settings}
        self._write("settings", record | {"palm_dist version": __version__})
        self._unsaved_settings = None

    def _write(self, name: str, snapshot: Any) -> None:
        arrays: dict[str, Any] = {}
        outline = np.frombuffer(json.dumps(_outline(snapshot, arrays)).encode(), np.uint8)
        arrays |= {"outline": outline, "format_version": FORMAT_VERSION}
        target = f"{self._root}/{name}.npz"
        if self._is_remote:  # an object appears whole or not at all
            np.savez(buffer := io.BytesIO(), **arrays)
            self._filesystem.pipe_file(target, buffer.getvalue())
        else:
            with staged(target, overwrite=True) as draft:
                np.savez(draft, **arrays)

    def _read(self, name: str) -> tuple[int | None, Any]:
        """The snapshot's format version and content."""
        if self.path is None:
            return None, None
        try:
            with explained_access(self.path):
                stored = self._filesystem.cat_file(f"{self._root}/{name}.npz")
        except (FileNotFoundError, NotADirectoryError):
            return None, None
        try:
            with np.load(io.BytesIO(stored), allow_pickle=False) as arrays:
                version = int(arrays.get("format_version", 1))
                if version <= FORMAT_VERSION:
                    outline = json.loads(arrays["outline"].tobytes())
                    return version, _rebuild(outline, arrays)
        except Exception as error:
            raise InputError(
                f"{name}.npz in the checkpoint {self.path} is damaged ({error}). "
                "Delete the checkpoint to start again."
            ) from error
        raise InputError(
            f"The checkpoint {self.path} has format version {version}, and this palm_dist reads "
            f"up to {FORMAT_VERSION}. Upgrade palm_dist."
        )

    def _create(self, path: PathLike) -> None:
        if self._filesystem.isfile(self._root) or any(
            not name.startswith(_DRAFTS) for name in names_in(path)
        ):
            raise InputError(f"{self.path} exists and is not a checkpoint. Choose another path.")
        if self._is_remote:
            require_writable(path, overwrite=True)
        else:
            self._filesystem.makedirs(self._root, exist_ok=True)


def _as_json(settings: Mapping[str, Any]) -> dict[str, Any]:
    """`settings` as they would be read back, so that a tuple equals a list or an array."""
    return dict(json.loads(json.dumps(settings, default=lambda v: np.asarray(v).tolist())))


def _outline(value: Any, arrays: dict[str, Array]) -> Any:
    if isinstance(value, np.ndarray):
        if value.dtype.hasobject:
            raise TypeError("A snapshot cannot hold an array of objects, which would be pickled.")
        arrays[name := str(len(arrays))] = value
        return {"array": name}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise TypeError("The keys of a dict in a snapshot must be text.")
        return {"dict": {key: _outline(item, arrays) for key, item in value.items()}}
    if type(value) is tuple:
        return {"tuple": _outline(list(value), arrays)}
    if isinstance(value, list):
        return [_outline(item, arrays) for item in value]
    if value is not None and not isinstance(value, int | float | str):
        raise TypeError(f"A snapshot cannot hold a {type(value).__name__}: spell out its keys.")
    return value


def _rebuild(outline: Any, arrays: Mapping[str, Array]) -> Any:
    match outline:
        case {"array": name}:
            return arrays[name]
        case {"fields": fields}:  # a record of format 1
            return _rebuild(fields, arrays)
        case {"dict": items}:
            return {key: _rebuild(item, arrays) for key, item in items.items()}
        case {"tuple": items}:
            return tuple(_rebuild(items, arrays))
        case list():
            return [_rebuild(item, arrays) for item in outline]
    return outline
