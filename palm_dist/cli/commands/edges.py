"""`palm-dist edges` and `palm-dist interactions`."""

import click

from palm_dist.cli.commands.nodes import node_data_option
from palm_dist.cli.messages import note


@click.command()
@click.argument("model")
@click.option(
    "-o", "--output", metavar="FILE", help="Write a .csv, .tsv, .parquet or .graphml file."
)
@click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")
@click.option("--mode", metavar="AXIS", help="Only this mode of a tensor, by name or position.")
@node_data_option
def edges(
    model: str, output: str | None, overwrite: bool, mode: str | None, node_data: str | None
) -> None:
    """Print the edges of MODEL as CSV, strongest first, or write them to a file."""
    from palm_dist.graphs.tables import labelled_edges
    from palm_dist.io.write.spreadsheets import csv_text
    from palm_dist.loading import load_graphs

    if output is None:
        if overwrite:
            raise click.UsageError("--overwrite needs --output.")
        graphs = load_graphs(model)._chosen_graphs(mode, node_data)
        click.echo(csv_text(labelled_edges(graphs, node_data is not None)).encode(), nl=False)
        return
    from palm_dist.graphs.export import require_edges_target, write_edges

    require_edges_target(output, overwrite)
    write_edges(load_graphs(model), output, mode=mode, node_data=node_data, overwrite=overwrite)
    note(f"Wrote {output}.")


@click.command()
@click.argument("model")
@click.option("-o", "--output", metavar="FILE", help="Write a .csv, .tsv or .parquet file.")
@click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")
def interactions(model: str, output: str | None, overwrite: bool) -> None:
    """Print the sets of columns that a `fit grm` MODEL joins as CSV, or write them to a file."""
    from palm_dist.graphs import export
    from palm_dist.io.write.spreadsheets import csv_text
    from palm_dist.loading import load

    if output is None:
        if overwrite:
            raise click.UsageError("--overwrite needs --output.")
        click.echo(csv_text(export.interaction_table(load(model))).encode(), nl=False)
        return
    export.write_interactions(load(model), output, overwrite=overwrite)
    note(f"Wrote {output}.")
