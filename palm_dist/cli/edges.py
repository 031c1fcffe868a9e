"""`palm-dist edges`."""

import click

from palm_dist.cli.messages import note


@click.command()
@click.argument("model")
@click.option(
    "-o", "--output", metavar="FILE", help="Write a .csv, .tsv, .parquet or .graphml file."
)
@click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")
@click.option("--mode", metavar="AXIS", help="Only this mode of a tensor, by name or position.")
def edges(model: str, output: str | None, overwrite: bool, mode: str | None) -> None:
    """Print the edges of MODEL as CSV, strongest first, or write them to a file."""
    from palm_dist.graphs import export
    from palm_dist.io.write.spreadsheets import csv_text
    from palm_dist.loading import load

    if output is None:
        if overwrite:
            raise click.UsageError("--overwrite needs --output.")
        click.echo(csv_text(export.edge_table(load(model), mode)).encode(), nl=False)
        return
    export.require_edges_target(output, overwrite)
    export.write_edges(load(model), output, mode=mode, overwrite=overwrite)
    note(f"Wrote {output}.")
