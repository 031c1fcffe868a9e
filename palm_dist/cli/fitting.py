"""What the `fit` commands share."""

import functools
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from palm_dist.cli.cluster import on_cluster
from palm_dist.cli.data import Command, reads_data
from palm_dist.cli.messages import note

if TYPE_CHECKING:
    from palm_dist.base import GraphicalModel
    from palm_dist.io.source import Source


def fits_model(build: Callable[..., "GraphicalModel"]) -> Command:
    """Make a command of `build(**settings)`, which returns the estimator to fit and save.

    `settings` are its own options, and those of `alpha`, `penalty`, `tol`, `max_passes` and
    `checkpoint` that the user gave.
    """

    @click.option("--alpha", type=_alpha, metavar="A", help="Penalty strength.  [default: auto]")
    @click.option("--penalty", type=click.Choice(["l1", "scad", "mcp"]), help="[default: l1]")
    @click.option("--tol", type=float, help="Optimality residual to reach.  [default: 1e-6]")
    @click.option("--max-passes", type=int, help="Stop after this many reads of the data.")
    @click.option("--checkpoint", metavar="PATH", help="Save progress here, and resume from it.")
    @functools.wraps(build)
    def fit(source: "Source", output: str, overwrite: bool, **options: Any) -> None:
        from palm_dist.engine.terminal import progress_bar

        model = build(**{key: value for key, value in options.items() if value is not None})
        start = time.perf_counter()
        with progress_bar():
            model.fit(source)
        seconds = time.perf_counter() - start
        model.save(output, overwrite=overwrite)
        note(
            f"{'Converged' if model.converged_ else 'Did not converge'} in {model.n_passes_} "
            f"passes ({seconds:.1f} s) on {len(source)} samples of shape {source.shape[1:]}: "
            f"{len(model.edges())} edges. Saved {output}."
        )

    return _writes_model(reads_data(on_cluster(fit)))


def _writes_model(command: Command) -> Command:
    @click.option("-o", "--output", required=True, metavar="MODEL", help="The store to write.")
    @click.option("--overwrite", is_flag=True, help="Replace MODEL if it exists.")
    @functools.wraps(command)
    def with_free_output(output: str, overwrite: bool, **others: Any) -> None:
        from palm_dist.io.model_store import require_model_target

        require_model_target(output, overwrite)
        command(output=output, overwrite=overwrite, **others)

    return with_free_output


def _alpha(text: str) -> str | float | list[float]:
    if text.lower() == "auto":
        return "auto"
    try:
        values = [float(part) for part in text.split(",")]
    except ValueError:
        raise ValueError(f"{text!r} is not 'auto', a number, or one number per mode.") from None
    return values if len(values) > 1 else values[0]
