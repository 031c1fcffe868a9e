"""`palm-dist fit sylvester`."""

from typing import TYPE_CHECKING, Any

import click

from palm_dist.cli.fitting import fits_model

if TYPE_CHECKING:
    from palm_dist.model.base import GraphicalModel


def _cycles(text: str) -> str | bool | list[str]:
    return {"auto": "auto", "none": False}.get(text.lower(), text.replace(" ", "").split(","))  # type: ignore[return-value]


def _rescale(text: str) -> Any:
    modes = [mode.strip() for mode in text.split(",")]
    return {"auto": "auto", "none": False, "all": True}.get(text.lower(), modes)


@click.command("sylvester")
@fits_model
@click.option(
    "--loss", type=click.Choice(["likelihood", "pseudolikelihood"]), help="[default: likelihood]"
)
@click.option("--solver", type=click.Choice(["surrogate", "palm"]), help="[default: surrogate]")
@click.option("--center/--no-center", default=True, help="Remove the mean.  [default: center]")
@click.option(
    "--cycles",
    type=_cycles,
    metavar="PERIODS",
    help="What to remove in time: none, or a list such as trend,daily,12h,30.  [default: auto]",
)
@click.option(
    "--rescale",
    type=_rescale,
    metavar="MODES",
    help="The modes whose slices each get a scale: none, all, or a list.  [default: auto]",
)
def fit_sylvester(**settings: Any) -> "GraphicalModel":
    """Fit one graph per mode to tensors.

    DATA is a path or URL, with the samples on its first axis. --alpha also takes one value per
    mode, separated by commas.
    """
    from palm_dist.tensor.sylvester.estimator import SylvesterGraphicalModel

    return SylvesterGraphicalModel(**settings)
