"""Compile the kernels, or load them from the disk, before any task has to wait for that.

`python -m palm_dist_workers.warm_up` fills numba's cache, as when an image is built.
"""

import functools
import warnings

import dask
import numpy as np

from palm_dist.engine.digest import slab_digest
from palm_dist.engine.slabs import Slab
from palm_dist.sqr.estimator import SquareRootGraphicalModel
from palm_dist.tensor.sylvester import SylvesterGraphicalModel


@functools.cache
def warm_up() -> None:
    """Fit tiny made-up data, so that no list of kernels has to be kept up to date."""
    random = np.random.default_rng(0)
    level = random.gamma(2.0, size=(120, 1))
    counts = random.poisson(level * np.ones(4))
    tables = [
        ("poisson", counts),
        ("poisson", counts * (random.random((120, 1)) < 0.1)),  # sparse rows have their own kernels
        ("exponential", random.exponential(level * np.ones(4))),
        ("gaussian", random.normal(level * np.ones(4))),
        ("bernoulli", counts > 1),
    ]
    # On this thread alone: the process may be about to fork.
    with dask.config.set(scheduler="synchronous"), warnings.catch_warnings(action="ignore"):
        slab_digest(Slab(0, 0, counts))
        SylvesterGraphicalModel().fit(random.normal(size=(20, 4, 3)).cumsum(axis=1))
        for family, table in tables:
            SquareRootGraphicalModel(family=family, alpha=0.1).fit(table)


if __name__ == "__main__":
    warm_up()
