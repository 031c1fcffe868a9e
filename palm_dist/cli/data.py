"""The DATA argument and the options that say how to read it."""

import csv
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from palm_dist.cli.messages import note

if TYPE_CHECKING:
    from palm_dist.io.source import Source

Command = Callable[..., None]


def reading_options(command: Command, is_required: bool = True) -> Command:
    """Give `command` the path `data`, and the options of `open_source` as the dict `reading`."""

    @click.argument("data", required=is_required)
    @click.option(
        "--variable",
        metavar="A,B",
        multiple=True,
        help="The array, sheet or layer to use. Several NetCDF or zarr variables become a mode.",
    )
    @click.option(
        "--sample-axis",
        default="auto",
        metavar="AXIS",
        help="The name or position of the samples' axis, or 'none' if DATA is one sample.  "
        "[default: time, or the first]",
    )
    @click.option("--transpose", is_flag=True, help="The rows are variables, not samples.")
    @click.option("--columns", metavar="A,B", multiple=True, help="Use only these variables.")
    @click.option("--drop", metavar="A,B", multiple=True, help="Leave these columns out.")
    @click.option(
        "--row-labels",
        metavar="COLUMN",
        help="The column that labels the rows, or 'none'.  [default: leading dates and IDs]",
    )
    @click.option("--header-row", type=click.IntRange(0), help="The header's row; 0 for none.")
    @click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark.")
    @click.option("--encoding", help="The encoding of a text file.  [default: UTF-8]")
    @click.option(
        "--pivot",
        metavar="A,B",
        multiple=True,
        help="The columns of a long table that become the axes, with the samples' first.",
    )
    @functools.wraps(command)
    def with_reading(
        sample_axis: str,
        columns: tuple[str, ...],
        drop: tuple[str, ...],
        row_labels: str | None,
        **others: Any,
    ) -> None:
        plain = ("variable", "transpose", "header_row", "decimal", "encoding")
        reading = {name: others.pop(name) for name in plain} | {
            "sample_axis": None if sample_axis.lower() == "none" else sample_axis,
            "columns": _names(columns),
            "drop": _names(drop),
            "pivot": _names(others.pop("pivot")),
            "row_labels": False if row_labels == "none" else row_labels,
        }
        command(reading=reading, **others)

    return with_reading


def reads_data(command: Command, is_required: bool = True) -> Command:
    """Give `command` the opened DATA as `source`, or None if it may be left out and is.

    A MODEL argument is loaded and given as `fitted`, and DATA is read as that model needs it.
    """

    @click.option("--window", type=click.IntRange(1), help="Cut one series into windows this long.")
    @click.option("--stride", type=click.IntRange(1), help="Steps between windows.  [default: 1]")
    @click.option(
        "--covariates",
        metavar="A,B",
        multiple=True,
        help="Columns, obs fields or coordinates to adjust for, such as a batch or a date.",
    )
    @click.option("--exposure", metavar="COLUMN", help="Each row's depth, for counts.")
    @click.option(
        "--metadata", metavar="FILE", help="A table that holds those two, joined by row label."
    )
    @functools.wraps(command)
    def with_source(
        data: str | None,
        reading: dict[str, Any],
        window: int | None,
        stride: int | None,
        **others: Any,
    ) -> None:
        from palm_dist.io.open import open_source, windows

        if stride and not window:
            raise click.UsageError("--stride needs --window.")
        if "model" in others:
            from palm_dist.loading import load

            reading["like"] = others["fitted"] = load(others.pop("model"))
        reading |= {name: others.pop(name) for name in ("exposure", "metadata")}
        reading["covariates"] = _names(others.pop("covariates"))
        if data is None:
            if window or any(
                v not in (None, False, (), "auto") for k, v in reading.items() if k != "like"
            ):
                raise click.UsageError("The options for reading data need DATA.")
            command(source=None, **others)
            return
        source: Source = (
            windows(data, window, stride or 1, **reading)
            if window
            else open_source(data, **reading)
        )
        for line in source.notes:
            note(line)
        command(source=source, **others)

    return reading_options(with_source, is_required)


def _names(lists: tuple[str, ...]) -> list[str] | None:
    """Each list is a line of CSV, so a name that holds a comma goes in double quotes."""
    return [name for row in csv.reader(lists, skipinitialspace=True) for name in row] or None
