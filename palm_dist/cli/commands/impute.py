"""`palm-dist impute`."""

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
@click.option("--std", metavar="FILE", help="For a tensor: also write the standard deviations.")
@on_cluster
def impute(
    fitted: Any, source: "Source", output: str | None, overwrite: bool, std: str | None
) -> None:
    """Fill each gap in DATA with its mean under MODEL, given the rest of its sample."""
    import dask.array as da
    import numpy as np
    import scipy.sparse

    from palm_dist.io.labels import labelled
    from palm_dist.io.write.arrays import chunk_shape
    from palm_dist.progress.terminal import progress_bar

    if std is not None and not fitted._has_modes:
        raise click.UsageError("--std is for models of tensors.")
    targets = [output] if std is None else [output, std]
    for target in targets:
        check_output(target, overwrite, source.ndim)
    with progress_bar():
        results = [fitted.impute(source)] if std is None else fitted.impute(source, return_std=True)
    for result, target in zip(results, targets, strict=True):
        values = result
        if scipy.sparse.issparse(result):  # made dense only as it is written
            rows = da.from_array(result, chunk_shape(result.shape, 8), asarray=False)
            values = rows.map_blocks(scipy.sparse.csr_array.toarray, meta=np.empty((0, 0)))
        is_labelled = hasattr(values, "loc")
        deliver(values if is_labelled else labelled(values, source.axes), target, overwrite)
