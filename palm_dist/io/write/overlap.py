"""Keep a run's outputs apart from its inputs, however the paths are spelled or linked."""

import fnmatch
import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from fsspec.implementations.local import LocalFileSystem

from palm_dist.errors import InputError
from palm_dist.io.formats import format_of
from palm_dist.io.paths import PathLike, exists, filesystem_of


def require_apart(outputs: Iterable[PathLike], inputs: Iterable[PathLike]) -> None:
    """Raise if an output is, holds or lies inside an input or another output."""
    others = [(path, "the input") for path in inputs]
    for output in outputs:
        for other, role in others:
            if relation := _relation(output, other):
                raise InputError(
                    f"The output {output} {relation} {role} {other}. Write it somewhere else."
                )
        others.append((output, "another output,"))


def _relation(output: PathLike, other: PathLike) -> str | None:
    for ours in _spellings(output):
        for theirs in _spellings(other):
            match _is_within(ours, theirs), _is_within(theirs, ours):
                case True, True:
                    return "is"
                case True, False:
                    return "lies inside"
                case False, True:
                    return "holds"
            if _is_linked_from(ours, theirs) or (_matches(ours, theirs) and not exists(other)):
                return "is part of"
            if _labels_matrix(ours, theirs) and exists(output):
                return "labels"
    return None


def _spellings(path: PathLike) -> Iterator[str]:
    """As it is typed and as its links lead. The last link of a chained URL names the file."""
    text = os.fspath(path)
    filesystem, location = filesystem_of(text.rpartition("::")[2] if "://" in text else text)
    if isinstance(filesystem, LocalFileSystem):
        yield from (
            Path(form(location)).as_posix() for form in (os.path.normpath, os.path.realpath)
        )
    else:
        yield f"{type(filesystem).__name__}:{posixpath.normpath(location)}"


def _is_within(inner: str, outer: str) -> bool:
    if f"{inner}/".startswith(f"{outer}/"):
        return True
    # Hard links, mounts and disks that ignore case give one file several real paths.
    places = (place for place in (Path(inner), *Path(inner).parents) if place.is_absolute())
    return Path(outer).exists() and any(p.exists() and p.samefile(outer) for p in places)


def _is_linked_from(output: str, folder: str) -> bool:
    entries = os.scandir(folder) if Path(folder).is_dir() else ()
    links = [Path(entry).resolve().as_posix() for entry in entries if entry.is_symlink()]
    return any(_is_within(output, link) or _is_within(link, output) for link in links)


def _matches(output: str, pattern: str) -> bool:
    """An input that names no file may be a pattern for several."""
    return pattern.count("/") == output.count("/") and fnmatch.fnmatch(output, pattern)


def _labels_matrix(output: str, matrix: str) -> bool:
    """A Matrix Market file is read with the lists beside it."""
    folder, name = posixpath.split(output)
    is_list = re.search(r"(barcodes|features|genes)\.tsv(\.gz)?$", name)
    return bool(is_list) and (folder, "Matrix Market") == (
        posixpath.dirname(matrix),
        format_of(matrix),
    )
