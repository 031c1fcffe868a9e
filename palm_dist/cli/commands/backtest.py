"""`palm-dist backtest`."""

from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import click

from palm_dist.cli.cluster import on_cluster
from palm_dist.cli.commands.forecast import mode_option, require_forecaster
from palm_dist.cli.data import reads_data
from palm_dist.cli.messages import note
from palm_dist.cli.output import deliver
from palm_dist.cli.overlap import OUTPUT

if TYPE_CHECKING:
    from palm_dist.io.source import Source

PICTURES = (".png", ".svg", ".pdf")


@click.command()
@click.argument("model")
@reads_data
@mode_option
@click.option("--steps", type=click.IntRange(1), help="How many leads.  [default: 6, for a series]")
@click.option("--level", default=0.9, help="What the intervals should cover.  [default: 0.9]")
@click.option("--by", metavar="AXIS", help="A row for each slice of this mode.")
@click.option(
    "-o", "--output", metavar="FILE", help="A .csv, .tsv or .parquet file.  [default: print CSV]"
)
@click.option("--plot", type=OUTPUT, metavar="FILE", help="Also draw it, as .png, .svg or .pdf.")
@click.option("--overwrite", is_flag=True, help="Replace these files if they exist.")
@on_cluster
def backtest(
    fitted: Any,
    source: "Source",
    mode: str,
    steps: int | None,
    level: float,
    by: str | None,
    output: str | None,
    plot: str | None,
    overwrite: bool,
) -> None:
    """Forecast from every point of the series DATA, and give error and coverage by lead.

    Use data that the tensor MODEL was not fitted to. It needs no --window.
    """
    from palm_dist.io.write.arrays import TABLE_FORMATS
    from palm_dist.io.write.atomic import require_target, require_writable, staged_file
    from palm_dist.views.plots.backtest import plot_backtest

    require_forecaster(fitted)
    if output:
        require_target(output, overwrite, TABLE_FORMATS)
    if plot:
        if PurePath(plot).suffix.lower() not in PICTURES:
            raise click.UsageError(f"--plot must end in {' or '.join(PICTURES)}.")
        require_writable(plot, overwrite)
    table = fitted.backtest(source, mode, steps=steps, level=level, by=by)
    deliver(table.reset_index(), output, overwrite)
    if plot:
        with staged_file(plot, overwrite) as draft:
            plot_backtest(table)[0].figure.savefig(draft, dpi=150)
        note(f"Wrote {plot}.")
