"""`palm-dist fit sylvester` and `palm-dist fit kronecker-sum`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from palm_dist.cli.data import Command
from palm_dist.cli.fitting import fits_model, word_or_list

if TYPE_CHECKING:
    from palm_dist.model.base import GraphicalModel


def _fits_tensors(build: Callable[..., "GraphicalModel"]) -> Command:
    options = [
        click.option(
            "--rescale",
            type=word_or_list(auto="auto", none=False, all=True),
            metavar="MODES",
            help="The modes whose slices each get a scale: none, all, or a list.  [default: auto]",
        ),
        click.option(
            "--center/--no-center", default=True, help="Remove the mean.  [default: center]"
        ),
    ]
    for option in options:
        build = option(build)
    return fits_model(build)


@click.command("sylvester")
@_fits_tensors
@click.option(
    "--loss", type=click.Choice(["likelihood", "pseudolikelihood"]), help="[default: likelihood]"
)
@click.option("--solver", type=click.Choice(["surrogate", "palm"]), help="[default: surrogate]")
def fit_sylvester(**settings: Any) -> "GraphicalModel":
    """Fit one graph per mode to tensors.

    DATA is a path or URL, with the samples on its first axis. --alpha also takes one value per
    mode, separated by commas.
    """
    from palm_dist.tensor.sylvester import SylvesterGraphicalModel

    return SylvesterGraphicalModel(**settings)


@click.command("kronecker-sum")
@_fits_tensors
def fit_kronecker_sum(**settings: Any) -> "GraphicalModel":
    """Fit tensors whose precision is a Kronecker sum.

    DATA and the options are those of `fit sylvester`. To choose between the two models, compare
    their `score` on samples that neither has seen.
    """
    from palm_dist.tensor.kronecker_sum import KroneckerSumGraphicalModel

    return KroneckerSumGraphicalModel(**settings)
