"""The options that say where the work runs."""

import contextlib
import functools
from typing import Any

import click

from palm_dist.cli.data import Command


def on_cluster(command: Command) -> Command:
    """Run `command` on the cluster that the options ask for; with none, on threads."""

    @click.option("--workers", type=click.IntRange(1), help="Run on this many local processes.")
    @click.option("--scheduler", metavar="ADDRESS", help="Run on this dask scheduler's workers.")
    @functools.wraps(command)
    def with_cluster(workers: int | None, scheduler: str | None, **others: Any) -> None:
        from distributed import Client

        from palm_dist.engine.clusters import local_cluster

        if workers and scheduler:
            raise click.UsageError("Give --workers or --scheduler, not both.")
        with contextlib.ExitStack() as stack:
            if workers:
                stack.enter_context(local_cluster(workers))
            elif scheduler:
                stack.enter_context(Client(scheduler))
            command(**others)

    return with_cluster
