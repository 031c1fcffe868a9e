"""`palm-dist forecast`."""

from typing import TYPE_CHECKING, Any

import click

from palm_dist.cli.cluster import on_cluster
from palm_dist.cli.data import reads_data
from palm_dist.cli.output import check_output, deliver, output_options

if TYPE_CHECKING:
    from palm_dist.io.source import Source

mode_option = click.option(
    "--mode", default="0", metavar="AXIS", help="The mode that is time.  [default: 0]"
)


@click.command()
@click.argument("model")
@reads_data
@output_options
@mode_option
@click.option("--steps", type=click.IntRange(1), help="Roll this many frames ahead.")
@click.option("--std", metavar="FILE", help="Also write the standard deviations.")
@click.option(
    "--future-covariates", metavar="FILE", help="A table of the covariates of the steps to come."
)
@on_cluster
def forecast(
    fitted: Any,
    source: "Source",
    output: str | None,
    overwrite: bool,
    mode: str,
    steps: int | None,
    std: str | None,
    future_covariates: str | None,
) -> None:
    """Forecast what follows the series in DATA, or each of its samples, with a tensor MODEL.

    The samples are one frame shorter than the model's. So for a model fitted with --window 8,
    --window 7 forecasts from every point of a series.
    """
    import xarray as xr

    from palm_dist.io.axes.joining import read_cells

    require_forecaster(fitted)
    targets = [output, std] if std else [output]
    for target in targets:
        check_output(target, overwrite, len(fitted.axes_) + (steps is not None))
    later = None
    if future_covariates:
        cells, table = read_cells(future_covariates, "--future-covariates")
        later = table.typed(cells)
    found = fitted.forecast(
        source, mode, steps=steps, return_std=bool(std), future_covariates=later
    )
    for result, target in zip(found if std else [found], targets, strict=True):
        deliver(
            result if isinstance(result, xr.Dataset) else xr.DataArray(result), target, overwrite
        )


def require_forecaster(fitted: Any) -> None:
    if not hasattr(fitted, "forecast"):
        raise click.UsageError("MODEL is not a tensor model, so it cannot forecast.")
