import pytest

import palm_dist


@pytest.fixture(scope="module")
def cluster():
    with palm_dist.local_cluster(2, threads=1, memory="2GB") as client:
        yield client


@pytest.fixture
def client(cluster):
    """The module's cluster, once it has replaced the workers that an earlier test killed."""
    cluster.wait_for_workers(2)
    return cluster
