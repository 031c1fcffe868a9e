"""`palm-dist report`."""

import functools
from typing import TYPE_CHECKING, Any

import click

from palm_dist.cli.cluster import on_cluster
from palm_dist.cli.commands.nodes import node_data_option
from palm_dist.cli.data import reads_data
from palm_dist.cli.messages import note
from palm_dist.cli.output import required_output

if TYPE_CHECKING:
    from palm_dist.io.source import Source


def _require_free(output: str, overwrite: bool) -> None:
    from palm_dist.views.report import require_report_target

    require_report_target(output, overwrite)


@click.command()
@click.argument("model")
@required_output("FILE", "The .html file to write.", _require_free)
@node_data_option
@click.option("--color-by", metavar="COLUMN", help="Colour the nodes by this column, or by module.")
@click.option("--positions", metavar="FILE", help="A table of longitude and latitude, or x and y.")
@functools.partial(reads_data, is_required=False)
@on_cluster
def report(fitted: Any, source: "Source | None", output: str, **options: Any) -> None:
    """Write a summary and an explorer of MODEL as one web page that works offline.

    With DATA, the page also shows how closely the model's samples resemble them.
    """
    from palm_dist.progress.terminal import progress_bar
    from palm_dist.views.report import write_report

    with progress_bar():
        write_report(fitted, output, data=source, **options)
    note(f"Wrote {output}. Open it in a browser.")
