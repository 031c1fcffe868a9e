"""What the user has said about how to read the data."""

import difflib
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from palm_dist.errors import InputError
from palm_dist.io.source import Schema

_LISTED = 6

SampleAxis = int | str | None


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `open_source`, as the readers take them. None stands for "not given"."""

    variable: str | None = None
    columns: Sequence[Any] | None = None
    drop: Sequence[Any] | None = None
    row_labels: Any = None
    header_row: int | None = None
    decimal: str | None = None
    encoding: str | None = None
    aside: Sequence[str] = ()  # covariates and exposure: no variables, if the data have them
    pivot: Sequence[Any] | None = None
    like: Schema | None = None

    def allow_only(self, holder: str, *names: str) -> None:
        """Raise if a choice was made that means nothing for `holder`, rather than ignore it."""
        for name, value in vars(self).items():
            if value is not None and name not in (*names, "columns", "drop", "aside", "like"):
                raise InputError(f"{name}={value!r} was given, but does not apply to {holder}.")

    def kept(self, labels: Sequence[Any], holder: str, besides: Iterable[int] = ()) -> list[int]:
        """The positions that `columns` and `drop` leave, in the order asked for."""
        unwanted = {*besides, *find_columns(self.drop or (), labels, holder)}
        wanted = range(len(labels))
        chosen = wanted if self.columns is None else find_columns(self.columns, labels, holder)
        return [position for position in dict.fromkeys(chosen) if position not in unwanted]


def find_columns(names: Sequence[Any], labels: Iterable[Any], holder: str) -> list[int]:
    """Where each of `names` stands among `labels`."""
    if not names:
        return []
    positions: dict[str, list[int]] = {}
    for position, label in enumerate(labels):
        positions.setdefault(tidy(label), []).append(position)
    found = []
    for name in map(tidy, names):
        if name not in positions:
            folded = {label.casefold(): label for label in positions}
            close = [folded[key] for key in difflib.get_close_matches(name.casefold(), folded)]
            hint = (
                f"Did you mean {listing(close)}?" if close else f"It has {listing([*positions])}."
            )
            raise InputError(f"{holder} has no column {name!r}. {hint}")
        found += positions[name]
    return found


def choose_variable(names: list[str], variable: str | None, holder: str) -> str:
    """The one data variable, or the one asked for."""
    known = ", ".join(sorted(names))
    if not names:
        raise InputError(f"{holder} holds no data array.")
    if variable is None and len(names) > 1:
        raise InputError(
            f"{holder} holds several variables: {known}. Choose one with --variable NAME, "
            "or open_source(data, variable=NAME)."
        )
    if variable is not None and variable not in names:
        raise InputError(f"{holder} has no variable {variable!r}. It holds: {known}.")
    return variable or names[0]


def choose_layer(
    names: list[str], usual: str, variable: str | None, holder: str
) -> tuple[str, tuple[str, ...]]:
    """Like `choose_variable`, where one is `usual`. Also returns a note of the others."""
    if variable is not None or usual not in names or len(names) == 1:
        return choose_variable(names, variable, holder), ()
    others = listing([name for name in names if name != usual])
    note = f"Using {usual} of {holder}. It also holds {others}: choose one with --variable."
    return usual, (note,)


def tidy(label: Any) -> str:
    """A label without the differences that nobody can see."""
    return unicodedata.normalize("NFC", str(label)).strip()


def listing(labels: Sequence[Any]) -> str:
    """The labels for a message; of many, the first few and the last."""
    if len(labels) <= _LISTED:
        return ", ".join(repr(str(label)) for label in labels)
    return f"{listing(labels[:3])}, ..., {listing(labels[-1:])}"
