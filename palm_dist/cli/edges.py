"""`palm-dist edges`."""

import click


@click.command()
@click.argument("model")
def edges(model: str) -> None:
    """Print the edges of MODEL as CSV, strongest first."""
    from palm_dist.loading import load

    click.echo(load(model).edges().to_csv(index=False), nl=False)
