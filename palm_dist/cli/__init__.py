"""The `palm-dist` command.

Commands import the numerical stack only when they run, so that `--help` answers at once.
"""

import click

from palm_dist import __version__
from palm_dist.cli.cluster import credentials
from palm_dist.cli.commands.backtest import backtest
from palm_dist.cli.commands.check import check
from palm_dist.cli.commands.compare import compare
from palm_dist.cli.commands.convert import convert
from palm_dist.cli.commands.demo import demo
from palm_dist.cli.commands.edges import edges, interactions
from palm_dist.cli.commands.fit.tables import fit_grm, fit_sqr
from palm_dist.cli.commands.fit.tensors import fit_kronecker_sum, fit_sylvester
from palm_dist.cli.commands.forecast import forecast
from palm_dist.cli.commands.impute import impute
from palm_dist.cli.commands.nodes import nodes
from palm_dist.cli.commands.report import report
from palm_dist.cli.commands.sample import sample
from palm_dist.cli.commands.score import score
from palm_dist.cli.messages import PlainErrors
from palm_dist.cli.overlap import guard


@click.group(cls=PlainErrors, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Learn which variables depend on which, in tensors, counts and skewed positive data."""


@main.group(commands=[fit_grm, fit_kronecker_sum, fit_sqr, fit_sylvester])
def fit() -> None:
    """Fit a model to data, and save it."""


for command in (
    backtest,
    check,
    compare,
    convert,
    credentials,
    demo,
    edges,
    forecast,
    impute,
    interactions,
    nodes,
    report,
    sample,
    score,
):
    main.add_command(command)
guard(main)
