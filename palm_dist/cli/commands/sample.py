"""`palm-dist sample`."""

import math

import click

from palm_dist.cli.cluster import on_cluster
from palm_dist.cli.output import check_output, deliver, output_options


@click.command()
@click.argument("model")
@click.option("-n", "--samples", type=click.IntRange(1), default=1, help="How many.  [default: 1]")
@click.option("--seed", type=click.IntRange(0), help="Gives the same samples on any cluster.")
@output_options
@on_cluster
def sample(model: str, samples: int, seed: int | None, output: str | None, overwrite: bool) -> None:
    """Draw samples from MODEL. Tensors are streamed to FILE, which may be larger than memory."""
    from palm_dist.io.labels import labelled
    from palm_dist.io.source import Axis
    from palm_dist.io.write.atomic import require_disk_space
    from palm_dist.loading import load
    from palm_dist.progress.terminal import progress_bar
    from palm_dist.tensor.estimator import TensorGraphicalModel

    fitted = load(model)
    check_output(output, overwrite, 1 + len(fitted.axes_))
    with progress_bar():
        if isinstance(fitted, TensorGraphicalModel):
            # Random doubles hardly compress, and never to half of their 8 bytes.
            entries = samples * math.prod(axis.size for axis in fitted.axes_)
            if output:
                require_disk_space(output, 4 * entries)
            values = fitted.sample(samples, seed, lazy=True)
        else:
            values = fitted.sample(samples, seed)
    deliver(labelled(values, [Axis(samples), *fitted.axes_], "samples"), output, overwrite)
