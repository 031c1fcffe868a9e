"""The options that say where the work runs, and `palm-dist credentials`."""

import contextlib
import functools
from typing import Any

import click

from palm_dist.cli.data import Command
from palm_dist.cli.messages import note
from palm_dist.cluster.processes import WorkerProcesses


def on_cluster(command: Command) -> Command:
    """Run `command` on the cluster that the options ask for; with none, on threads."""

    @click.option(
        "--workers",
        type=click.IntRange(1),
        callback=_start_workers,
        help="Run on this many local processes.",
    )
    @click.option("--scheduler", metavar="ADDRESS", help="Run on this dask scheduler's workers.")
    @click.option("--tls", metavar="FOLDER", help="The credentials that --scheduler needs.")
    @click.option("--slurm", metavar="FILE", help="Run on SLURM jobs, as this TOML file says.")
    @functools.wraps(command)
    def with_cluster(
        workers: WorkerProcesses | None,
        scheduler: str | None,
        tls: str | None,
        slurm: str | None,
        **others: Any,
    ) -> None:
        if sum(choice is not None for choice in (workers, scheduler, slurm)) > 1:
            raise click.UsageError("Give only one of --workers, --scheduler and --slurm.")
        if tls is not None and scheduler is None:
            raise click.UsageError("--tls needs --scheduler.")
        with contextlib.ExitStack() as stack:
            if workers is not None:
                from palm_dist.cluster.local import cluster_of

                stack.enter_context(cluster_of(workers))
            elif scheduler is not None:
                from palm_dist.cluster.local import join_cluster

                stack.enter_context(join_cluster(scheduler, tls))
            elif slurm is not None:
                from palm_dist.cluster.slurm import slurm_cluster

                stack.enter_context(slurm_cluster(slurm))
                note("The jobs are in the queue. Work starts as soon as one of them runs.")
            command(**others)

    return with_cluster


@click.command()
@click.argument("folder")
def credentials(folder: str) -> None:
    """Make FOLDER, with fresh TLS credentials for a cluster that you start yourself."""
    from palm_dist.cluster.tls import write_credentials

    write_credentials(folder)
    note(f"Wrote {folder}. Whoever can read it can run code on the cluster.")


def _start_workers(context: click.Context, _: object, count: int | None) -> WorkerProcesses | None:
    """Workers start as soon as the option is read, and load while the data are being opened."""
    if count is None or context.resilient_parsing:
        return None
    return context.find_root().with_resource(WorkerProcesses(count))
