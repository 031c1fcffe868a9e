"""Where a command's result goes: to a file, or as CSV to standard output."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from palm_dist.cli.data import Command
from palm_dist.cli.messages import note

if TYPE_CHECKING:
    from palm_dist.io.write.arrays import Result


def output_options(command: Command) -> Command:
    formats = "A .zarr, .nc, .npy, .csv, .tsv or .parquet file.  [default: CSV on standard output]"
    command = click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")(command)
    return click.option("-o", "--output", metavar="FILE", help=formats)(command)


def required_output(
    metavar: str, description: str, require_free: Callable[[str, bool], None]
) -> Callable[[Command], Command]:
    """The options -o and --overwrite, which `require_free` checks before any input is read."""

    def decorate(command: Command) -> Command:
        @click.option("-o", "--output", required=True, metavar=metavar, help=description)
        @click.option("--overwrite", is_flag=True, help=f"Replace {metavar} if it exists.")
        @functools.wraps(command)
        def with_free_output(output: str, overwrite: bool, **others: Any) -> None:
            require_free(output, overwrite)
            command(output=output, overwrite=overwrite, **others)

        return with_free_output

    return decorate


def check_output(output: str | None, overwrite: bool, ndim: int) -> None:
    """Raise now, before the work, if `deliver` would."""
    from palm_dist.io.write.arrays import require_array_target

    if output is not None:
        require_array_target(output, overwrite, ndim)
    elif ndim > 2:
        raise click.UsageError("The result is a tensor. Give -o with a .zarr, .nc or .npy file.")


def deliver(result: "Result", output: str | None, overwrite: bool) -> None:
    from palm_dist.io.write.arrays import csv_pieces, write_array

    if output is None:
        for piece in csv_pieces(result):
            click.echo(piece, nl=False)
    else:
        write_array(result, output, overwrite)
        note(f"Wrote {output}.")
