"""`palm-dist report`."""

from typing import Any

import click

from palm_dist.cli.messages import note
from palm_dist.cli.nodes import node_data_option


@click.command()
@click.argument("model")
@click.option("-o", "--output", required=True, metavar="FILE", help="The .html file to write.")
@click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")
@node_data_option
@click.option("--color-by", metavar="COLUMN", help="Colour the nodes by this column, or by module.")
@click.option(
    "--positions", metavar="FILE", help="A table of each node's longitude and latitude, or x and y."
)
def report(model: str, output: str, overwrite: bool, **options: Any) -> None:
    """Write a summary and an explorer of MODEL as one web page that works offline."""
    from palm_dist.loading import load
    from palm_dist.views.report import require_report_target, write_report

    require_report_target(output, overwrite)
    write_report(load(model), output, overwrite=overwrite, **options)
    note(f"Wrote {output}. Open it in a browser.")
