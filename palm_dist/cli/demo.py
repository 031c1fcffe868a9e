"""`palm-dist demo`."""

from typing import TYPE_CHECKING

import click

from palm_dist.cli.cluster import on_cluster

if TYPE_CHECKING:
    import pandas as pd


@click.command()
@on_cluster
def demo() -> None:
    """Fit both models to the airport delays that ship with the package, and show what they find."""
    from palm_dist import SquareRootGraphicalModel, SylvesterGraphicalModel, datasets, progress_bar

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


def _show(nodes: str, edges: "pd.DataFrame") -> None:
    click.echo(f"  The strongest of {len(edges)} edges between {nodes}:")
    for edge in edges.head(6).itertuples():
        click.echo(f"    {edge.source!s:>3} - {edge.target!s:<3}  {edge.strength:+.2f}")
