"""An array as a command's result: in a file, or as CSV on standard output."""

from typing import TYPE_CHECKING

import click

from palm_dist.cli.data import Command
from palm_dist.cli.messages import note

if TYPE_CHECKING:
    from palm_dist.io.write.arrays import Result


def output_options(command: Command) -> Command:
    formats = "A .zarr, .nc, .npy, .csv, .tsv or .parquet file.  [default: CSV on standard output]"
    command = click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")(command)
    return click.option("-o", "--output", metavar="FILE", help=formats)(command)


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
