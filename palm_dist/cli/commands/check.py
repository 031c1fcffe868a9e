"""`palm-dist check`."""

from typing import TYPE_CHECKING, Any

import click

from palm_dist.cli.cluster import on_cluster
from palm_dist.cli.data import reads_data
from palm_dist.cli.messages import note

if TYPE_CHECKING:
    from palm_dist.io.source import Source


@click.command()
@click.argument("model")
@reads_data
@click.option("-o", "--output", metavar="FILE", help="Write every figure: .csv, .tsv or .parquet.")
@click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")
@on_cluster
def check(fitted: Any, source: "Source", output: str | None, overwrite: bool) -> None:
    """Say how well MODEL's means, zeros, correlations and intervals agree with DATA."""
    from palm_dist.graphs.export import write_table
    from palm_dist.io.write.arrays import TABLE_FORMATS
    from palm_dist.io.write.atomic import require_target
    from palm_dist.model.check import verdict
    from palm_dist.progress.terminal import progress_bar

    if output is not None:
        require_target(output, overwrite, TABLE_FORMATS)
    with progress_bar():
        table = fitted.check(source)
    click.echo("\n".join(verdict(table)))
    if output is not None:
        write_table(table, output, overwrite)
        note(f"Wrote {output}.")
