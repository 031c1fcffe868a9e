"""`palm-dist forecast`."""

from typing import TYPE_CHECKING, Any

import click

from palm_dist.cli.cluster import on_cluster
from palm_dist.cli.data import reads_data
from palm_dist.cli.output import check_output, deliver, output_options

if TYPE_CHECKING:
    from palm_dist.io.source import Source


@click.command()
@click.argument("model")
@reads_data
@output_options
@click.option("--mode", default="0", metavar="AXIS", help="The mode that is time.  [default: 0]")
@click.option("--steps", type=click.IntRange(1), help="Roll this many frames ahead.")
@click.option("--std", metavar="FILE", help="Also write the standard deviations.")
@on_cluster
def forecast(
    fitted: Any,
    source: "Source",
    output: str | None,
    overwrite: bool,
    mode: str,
    steps: int | None,
    std: str | None,
) -> None:
    """Forecast the next frame of each sample in DATA, with a Sylvester MODEL.

    The samples are one frame shorter than the model's: for a model fitted with --window 8, give
    --window 7.
    """
    import xarray as xr

    from palm_dist.tensor.sylvester.estimator import SylvesterGraphicalModel

    if not isinstance(fitted, SylvesterGraphicalModel):
        raise click.UsageError("MODEL is not a Sylvester model, so it cannot forecast.")
    targets = [output, std] if std else [output]
    for target in targets:
        check_output(target, overwrite, source.ndim - (steps is None))
    results = fitted.forecast(source, mode, steps=steps, return_std=True)
    for result, target in zip(results, targets, strict=False):
        deliver(xr.DataArray(result), target, overwrite)
