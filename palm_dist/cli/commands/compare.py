"""`palm-dist compare`."""

import functools
from typing import TYPE_CHECKING, Any

import click

from palm_dist.cli.cluster import on_cluster
from palm_dist.cli.data import Command, reads_data
from palm_dist.cli.messages import note
from palm_dist.cli.output import deliver

if TYPE_CHECKING:
    from palm_dist.io.source import Source

ESTIMATORS = {
    "sqr": "SquareRootGraphicalModel",
    "sylvester": "SylvesterGraphicalModel",
    "kronecker-sum": "KroneckerSumGraphicalModel",
}


def _reads_groups(command: Command) -> Command:
    """The groups and blocks are found as covariates are, and are no variables either."""

    @click.option("--groups", required=True, metavar="COLUMN", help="Each sample's group, of two.")
    @click.option("--blocks", metavar="COLUMN", help="What to keep together, such as the subject.")
    @functools.wraps(command)
    def with_groups(covariates: tuple[str, ...], **others: Any) -> None:
        names = [others[option] for option in ("groups", "blocks") if others[option]]
        quoted = ['"' + name.replace('"', '""') + '"' for name in names]
        command(covariates=(*covariates, *quoted), **others)

    return with_groups


@click.command()
@click.argument("kind", type=click.Choice(list(ESTIMATORS)))
@_reads_groups
@reads_data
@click.option("--family", metavar="F", help="For sqr, as in its fit.  [default: auto]")
@click.option("--fdr", default=0.05, help="Of the pairs listed; 1 lists all.  [default: 0.05]")
@click.option(
    "-o", "--output", metavar="FILE", help="A .csv, .tsv or .parquet file.  [default: print CSV]"
)
@click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")
@on_cluster
def compare(
    kind: str,
    source: "Source",
    groups: str,
    blocks: str | None,
    family: str | None,
    fdr: float,
    output: str | None,
    overwrite: bool,
) -> None:
    """List the edges that differ between two groups of the samples in DATA."""
    import palm_dist
    from palm_dist.graphs.export import write_table
    from palm_dist.io.write.arrays import TABLE_FORMATS
    from palm_dist.io.write.atomic import require_target

    if family and kind != "sqr":
        raise click.UsageError("--family is for sqr.")
    if output:
        require_target(output, overwrite, TABLE_FORMATS)
    estimator = getattr(palm_dist, ESTIMATORS[kind])(**{"family": family} if family else {})
    with palm_dist.progress_bar():
        table = palm_dist.compare(estimator, source, groups, blocks, fdr=fdr)
    first, second = table.attrs["groups"]
    for line in table.attrs["notes"]:
        note(line)
    note(
        f"{len(table)} pair(s) differ at a false discovery rate of {fdr:g}, as the strength in "
        f"{second} less that in {first}. That the graphs differ at all: "
        f"p = {table.attrs['p_value']:.2g}."
    )
    if output:
        write_table(table, output, overwrite)
        note(f"Wrote {output}.")
    else:
        deliver(table, None, overwrite)
