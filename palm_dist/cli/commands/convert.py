"""`palm-dist convert`."""

from typing import Any

import click

import palm_dist
from palm_dist.cli.data import reading_options
from palm_dist.cli.messages import note


@click.command()
@reading_options
@click.option("-o", "--output", required=True, metavar="STORE", help="The .zarr store to write.")
@click.option("--overwrite", is_flag=True, help="Replace STORE if it exists.")
@click.option(
    "--absent-is-zero",
    is_flag=True,
    help="Fill a zarr store's absent chunks with 0, as for counts.",
)
def convert(data: str, output: str, reading: dict[str, Any], **options: bool) -> None:
    """Copy DATA into a well-chunked zarr store, with its labels and in bounded memory."""
    for line in palm_dist.convert(data, output, **options, **reading):
        note(line)
