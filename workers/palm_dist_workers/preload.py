"""For `dask worker --preload palm_dist_workers.preload`."""

from palm_dist.engine.blas import use_one_blas_thread
from palm_dist_workers.warm_up import warm_up


def dask_setup(worker: object) -> None:
    """dask calls this before the worker joins the scheduler."""
    use_one_blas_thread()
    warm_up()
