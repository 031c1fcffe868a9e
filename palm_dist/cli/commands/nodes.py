"""`palm-dist nodes`."""

import click

from palm_dist.cli.messages import note

node_data_option = click.option(
    "--node-data", metavar="FILE", help="A table about the nodes, or their names, one to a line."
)


@click.command()
@click.argument("model")
@click.option("-o", "--output", metavar="FILE", help="Write a .csv, .tsv or .parquet file.")
@click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")
@click.option("--mode", metavar="AXIS", help="Only this mode of a tensor, by name or position.")
@node_data_option
def nodes(
    model: str, output: str | None, overwrite: bool, mode: str | None, node_data: str | None
) -> None:
    """Print each node's degree, total strength and module as CSV, hubs first, or write them."""
    from palm_dist.graphs.tables import labelled_nodes
    from palm_dist.io.write.spreadsheets import csv_text
    from palm_dist.loading import load_graphs

    if output is None:
        if overwrite:
            raise click.UsageError("--overwrite needs --output.")
        graphs = load_graphs(model)._chosen_graphs(mode, node_data)
        click.echo(csv_text(labelled_nodes(graphs)).encode(), nl=False)
        return
    from palm_dist.graphs.export import write_nodes

    write_nodes(load_graphs(model), output, mode=mode, node_data=node_data, overwrite=overwrite)
    note(f"Wrote {output}.")
