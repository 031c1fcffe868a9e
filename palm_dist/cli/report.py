"""`palm-dist report`."""

import click

from palm_dist.cli.messages import note


@click.command()
@click.argument("model")
@click.option("-o", "--output", required=True, metavar="FILE", help="The .html file to write.")
@click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")
def report(model: str, output: str, overwrite: bool) -> None:
    """Write a summary and an explorer of MODEL as one web page that works offline."""
    from palm_dist.loading import load
    from palm_dist.views.report import require_report_target, write_report

    require_report_target(output, overwrite)
    write_report(load(model), output, overwrite=overwrite)
    note(f"Wrote {output}. Open it in a browser.")
