"""`palm-dist demo`."""

import itertools
import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import click

from palm_dist.cli.cluster import on_cluster

if TYPE_CHECKING:
    import pandas as pd


@click.command()
@on_cluster
def demo() -> None:
    """Fit both models to the airport delays that ship with the package, and write a report."""
    from palm_dist import SquareRootGraphicalModel, SylvesterGraphicalModel, datasets, progress_bar
    from palm_dist.views.report import write_report

    click.echo("Departure delays at 30 US airports, January to June 2001.")
    with progress_bar():
        tensor = SylvesterGraphicalModel().fit(datasets.airport_hours())
    click.echo(
        f"\nSylvester model of 181 days × 7 times of day × 30 airports ({tensor.n_passes_} passes)"
    )
    for mode, edges in tensor.edges().groupby("mode"):
        _show(f"{mode}s", edges)
    with progress_bar():
        daily = SquareRootGraphicalModel("exponential").fit(datasets.airport_delays())
    click.echo("\nSquare Root model of the daily mean delays (exponential family)")
    _show("airports", daily.edges())
    report = _free_name()
    write_report(tensor, report, positions=datasets.airports())
    click.echo(f"\nTo explore the Sylvester model on a map, open {report}")


def _free_name() -> Path:
    """In the working folder if that can be written to, and otherwise in a temporary one."""
    folder = Path.cwd() if os.access(".", os.W_OK) else Path(tempfile.mkdtemp(prefix="palm-dist-"))
    endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    paths = (folder / f"palm-dist-demo{ending}.html" for ending in endings)
    return next(path for path in paths if not os.path.lexists(path))


def _show(nodes: str, edges: "pd.DataFrame") -> None:
    click.echo(f"  The strongest of {len(edges)} edges between {nodes}:")
    for edge in edges.head(6).itertuples():
        click.echo(f"    {edge.source!s:>3} - {edge.target!s:<3}  {edge.strength:+.2f}")
