"""The DATA argument and the options that say how to read it."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from palm_dist.cli.messages import note

if TYPE_CHECKING:
    from palm_dist.io.source import Source

Command = Callable[..., None]


def reads_data(command: Command) -> Command:
    """Give `command` the opened DATA as `source`."""

    @click.argument("data")
    @click.option("--variable", help="The array to use, where DATA holds several.")
    @click.option("--window", type=click.IntRange(1), help="Cut one series into windows this long.")
    @click.option("--stride", type=click.IntRange(1), help="Steps between windows.  [default: 1]")
    @functools.wraps(command)
    def with_source(
        data: str, variable: str | None, window: int | None, stride: int | None, **others: Any
    ) -> None:
        from palm_dist.io.opening import open_source, windows

        if stride and not window:
            raise click.UsageError("--stride needs --window.")
        source: Source = open_source(data, variable=variable)
        if window:
            source = windows(source, window, stride or 1)
        for line in source.notes:
            note(line)
        command(source=source, **others)

    return with_source
