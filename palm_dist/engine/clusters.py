"""Start or join the cluster that the user asked for."""

import contextlib
from collections.abc import Iterator

import distributed


@contextlib.contextmanager
def local_cluster(workers: int) -> Iterator[distributed.Client]:
    """Run the `with` block on `workers` local processes of one thread each."""
    with (
        distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client
