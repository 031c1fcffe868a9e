"""`palm-dist fit sqr` and `palm-dist fit grm`."""

from typing import TYPE_CHECKING, Any

import click

from palm_dist.cli.fitting import fits_model

if TYPE_CHECKING:
    from palm_dist.model.base import GraphicalModel

depth_option = click.option(
    "--depth/--no-depth",
    default=None,
    help="Adjust counts for a factor that a whole row shares; or never.  [default: where the data"
    " show one]",
)


@click.command("sqr")
@fits_model
@click.option(
    "--family",
    metavar="F",
    help="copula, poisson, exponential, gaussian or bernoulli.  [default: auto, whichever fits]",
)
@depth_option
@click.option(
    "--standardize/--no-standardize",
    default=True,
    help="Scale the penalty so that alpha reads as a correlation.  [default: standardize]",
)
@click.option(
    "--stabilize/--no-stabilize",
    default=None,
    help="Remove a Poisson model's runaway modes, even by shrinking the edges of your own alpha;"
    " or never.",
)
@click.option(
    "--refit/--no-refit",
    default=True,
    help="Sample and score under a joint that is refitted on the edges.  [default: refit]",
)
def fit_sqr(**settings: Any) -> "GraphicalModel":
    """Fit a graph to a table of counts, amounts, ratings, yes or no, or a mixture, with any gaps.

    DATA is a path or URL, with one row per sample and one column per variable.
    """
    from palm_dist.sqr.estimator import SquareRootGraphicalModel

    return SquareRootGraphicalModel(**settings)


@click.command("grm")
@fits_model
@click.option("--order", type=click.IntRange(2, 4), help="The most columns in a set.  [default: 3]")
@click.option("--family", type=click.Choice(["poisson", "exponential"]), help="[default: poisson]")
@depth_option
@click.option(
    "--stabilize/--no-stabilize",
    default=None,
    help="Remove a Poisson model's runaway modes.  [default: stabilize]",
)
def fit_grm(**settings: Any) -> "GraphicalModel":
    """Find dependencies among three or four columns of a table of counts or amounts.

    DATA is as for `fit sqr`. `palm-dist interactions MODEL` lists what was found. A search for
    alpha needs --order 2.
    """
    from palm_dist.grm.estimator import GeneralizedRootGraphicalModel

    return GeneralizedRootGraphicalModel(**settings)
