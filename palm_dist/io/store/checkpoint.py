"""Snapshots from which a killed fit resumes. docs/formats.md describes the files."""

import copy
import io
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

from palm_dist import __version__
from palm_dist.errors import InputError
from palm_dist.io.paths import PathLike, explained_access, filesystem_of, is_url, names_in
from palm_dist.io.store.records import outline, rebuilt
from palm_dist.io.write.atomic import require_writable, staged

FORMAT_VERSION = 3
_DRAFTS = (".palm-dist-draft-", ".draft-")  # the second is format 1's
_IDENTITY = ("settings", "digest")

Record = TypeVar("Record")


class Checkpoint:
    """A folder of named snapshots, each replaced atomically. With no path, nothing is stored.

    A snapshot is any nesting of records, arrays, numbers, text, None, lists, tuples and dicts. A
    change to a record's fields needs a new `FORMAT_VERSION`: earlier ones only give a warm start.

    Parameters
    ----------
    settings
        Everything but the data that decides the result. A checkpoint with others is refused,
        unless it holds no progress, as when the fit that made it refused its data.
    defaults
        The default of each setting that has one. It may have changed since an earlier format.

    Attributes
    ----------
    earlier_settings
        Those under which the snapshots of an earlier format were made, if there are any.
    """

    def __init__(
        self,
        path: PathLike | None = None,
        settings: Mapping[str, Any] = {},
        defaults: Mapping[str, Any] = {},
    ) -> None:
        self.path, self._prefix = path, ""
        self.earlier_settings: dict[str, Any] = {}
        self._unsaved_settings: dict[str, Any] | None = None
        if path is None:
            return
        self._filesystem, self._root = filesystem_of(path)
        self._is_remote = is_url(path)
        self._adopt(path, _as_json(settings), _as_json(defaults))

    def stage(self, name: str) -> "Checkpoint":
        """The same folder, for another stage of a fit whose snapshots have the same names."""
        other = copy.copy(self)
        other._prefix = f"{self._prefix}{name}-"
        return other

    def require_same_data(self, digest: int) -> None:
        """Record the digest of the data, or compare it with the recorded one."""
        if self._read("digest")[1] != digest:
            self._require_no_progress("other data")
            self._write("digest", digest)

    def cached(self, name: str, kind: Any, compute: Callable[[], Record]) -> Record:
        """What `compute()` gives, which is of the type `kind`. It is computed once."""
        found: Record | None = self.load(name, kind)
        if found is None:
            self.save(name, found := compute())
        return found

    def save(self, name: str, snapshot: Any) -> None:
        if self.path is None:
            return
        if self._unsaved_settings is not None:
            self._save_settings(self._unsaved_settings)
        self._write(self._prefix + name, snapshot)

    def load(self, name: str, kind: Any = None) -> Any:
        """The snapshot that `save` stored, or None. `kind` is its type, if it holds records."""
        version, snapshot = self._read(self._prefix + name, kind)
        return snapshot if version == FORMAT_VERSION else None

    def earlier(self, is_wanted: Callable[[str], Any]) -> Iterator[tuple[str, Any]]:
        """The names and contents of snapshots in earlier formats, whose records are dicts."""
        for name in filter(is_wanted, self.names() if self.earlier_settings else []):
            version, snapshot = self._read(name, newest=FORMAT_VERSION - 1)
            if version != FORMAT_VERSION:
                yield name, snapshot

    def names(self) -> list[str]:
        """The snapshots that hold progress, of any format."""
        files = [] if self.path is None else names_in(self.path)
        found = (name.removesuffix(".npz") for name in files if name.endswith(".npz"))
        return sorted(name for name in found if name not in _IDENTITY and name[0] != ".")

    def _adopt(self, path: PathLike, settings: dict[str, Any], defaults: dict[str, Any]) -> None:
        version, stored = self._read("settings")
        if stored is None:
            self._create(path)
        elif version == FORMAT_VERSION:
            self.earlier_settings = stored["earlier settings"]
            if stored["settings"] == settings:
                return
            self._require_same_settings(defaults | stored["settings"], defaults | settings)
        else:
            self.earlier_settings = theirs = stored if version == 1 else stored["settings"]
            # It may lack settings, and the times; and its defaults may have been others.
            known = {
                k: v for k, v in settings.items() if k in theirs or k not in [*defaults, "times"]
            }
            chosen = {k: v for k, v in known.items() if v != defaults.get(k)}
            self._require_same_settings({key: theirs.get(key) for key in chosen}, chosen)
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
        record = {"settings": settings, "earlier settings": self.earlier_settings}
        self._write("settings", record | {"palm_dist version": __version__})
        self._unsaved_settings = None

    def _write(self, name: str, snapshot: Any) -> None:
        arrays: dict[str, Any] = {}
        text = np.frombuffer(json.dumps(outline(snapshot, arrays)).encode(), np.uint8)
        arrays |= {"outline": text, "format_version": FORMAT_VERSION}
        target = f"{self._root}/{name}.npz"
        if self._is_remote:  # an object appears whole or not at all
            np.savez(buffer := io.BytesIO(), **arrays)
            self._filesystem.pipe_file(target, buffer.getvalue())
        else:
            with staged(target, overwrite=True) as draft:
                np.savez(draft, **arrays)

    def _read(
        self, name: str, kind: Any = None, newest: int = FORMAT_VERSION
    ) -> tuple[int | None, Any]:
        """The snapshot's format version; and its content, unless that is above `newest`."""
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
                if version <= newest:
                    return version, rebuilt(json.loads(arrays["outline"].tobytes()), arrays, kind)
                if version <= FORMAT_VERSION:
                    return version, None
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
