"""`palm-dist demo`."""

import click

from palm_dist.cli.cluster import on_cluster


@click.command()
@on_cluster
def demo() -> None:
    """Fit the airport delays that ship with the package, and print the strongest edges."""
    from palm_dist import datasets
    from palm_dist.engine.terminal import progress_bar
    from palm_dist.sylvester.estimator import SylvesterGraphicalModel

    with progress_bar():
        model = SylvesterGraphicalModel().fit(datasets.airport_hours())
    click.echo(model.edges().groupby("mode").head(6).to_string(index=False))
