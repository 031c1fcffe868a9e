"""The memory that a job says it needs, against the peak that it reaches."""

import tracemalloc

import dask
import numpy as np
import pytest
import zarr

from palm_dist import SquareRootGraphicalModel, SylvesterGraphicalModel, open_source
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner

BOOKKEEPING = 500_000  # bytes of graphs and labels, which do not grow with the job
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def noise(shape):
    return np.random.default_rng(0).normal(size=shape)


def tensor_fit(shape):
    X = noise(shape).cumsum(-1)
    return lambda: SylvesterGraphicalModel(max_passes=4).fit(X)


def table_fit(columns):
    X = noise((30, columns))
    return lambda: SquareRootGraphicalModel("gaussian").fit(X)


def table_sample(rows):
    model = SquareRootGraphicalModel("gaussian").fit(noise((50, 20)))
    return lambda: model.sample(rows, burn_in=1, thinning=1)


def one_chunk(size):
    source = open_source(
        zarr.create_array(f"{size}.zarr", data=noise((size, 100)), chunks=(size, 100))
    )

    def read():
        with Runner() as runner:
            Passes(source, runner).map("length", len)

    return read


JOBS = {
    "a long mode": lambda scale: tensor_fit((3, 4, 15 * scale)),
    "large samples": lambda scale: tensor_fit((8, *[6 * scale] * 3)),
    "many columns": lambda scale: table_fit(400 * scale),
    "many draws": lambda scale: table_sample(5000 * scale),
    "a large chunk": lambda scale: one_chunk(1000 * scale),
}


@pytest.mark.parametrize("name", JOBS)
def test_the_estimate_covers_the_peak_without_much_to_spare(name, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    estimates = []

    def grant_no_more(runner, needed, *_):
        """Tasks size themselves to their worker, so this is the smallest that is not refused."""
        estimates.append(needed)
        if needed:
            runner.worker_memory = runner.task_memory = int(max(estimates))

    with dask.config.set(scheduler="synchronous"):
        JOBS[name](1)()  # loads modules and kernels
        job = JOBS[name](10)
        monkeypatch.setattr(Runner, "require_memory", grant_no_more)
        tracemalloc.start()
        try:
            job()
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert max(estimates) / 6 < peak < max(estimates) + BOOKKEEPING
