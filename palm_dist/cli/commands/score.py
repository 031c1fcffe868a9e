"""`palm-dist score`."""

from typing import TYPE_CHECKING, Any

import click

from palm_dist.cli.cluster import on_cluster
from palm_dist.cli.data import reads_data
from palm_dist.cli.output import check_output, deliver

if TYPE_CHECKING:
    from palm_dist.io.source import Source


@click.command()
@click.argument("model")
@reads_data
@click.option("-o", "--output", metavar="FILE", help="Also write each sample's log-likelihood.")
@click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")
@click.option("--pseudo", is_flag=True, help="A table's pseudo-likelihood: no annealing.")
@on_cluster
def score(fitted: Any, source: "Source", output: str | None, overwrite: bool, pseudo: bool) -> None:
    """Print the mean log-likelihood of the samples in DATA under MODEL."""
    from palm_dist.io.labels import labelled
    from palm_dist.progress.terminal import progress_bar

    check_output(output, overwrite, 1)
    if pseudo:
        if output or not hasattr(fitted, "pseudo_score"):
            raise click.UsageError("--pseudo is for SQR and root models, and gives only the mean.")
        click.echo(fitted.pseudo_score(source))
        return
    with progress_bar():
        scores = fitted.score_samples(source)
    if output:
        deliver(labelled(scores, source.axes[:1], "log_likelihood"), output, overwrite)
    click.echo(float(scores.mean()))
