"""A projection, not a measurement: a large Sylvester fit on 100 and on 1,000 workers.

It is worked out from four costs that are measured here on two workers. It assumes workers of one
core like this one, storage that keeps up with them, and 0.5 ms for each step up the tree of sums.
"""

import math
import time

import numpy as np
import zarr

from benchmarks.clusters.cluster import tensor_store
from benchmarks.harness import case, report, timed
from palm_dist import SylvesterGraphicalModel, local_cluster, open_source
from palm_dist.engine.passes import FAN_IN, Passes, run_length
from palm_dist.engine.runner import Runner
from palm_dist.engine.slabs import LARGEST_SLAB

HOP_SECONDS = 0.0005


def no_work(slab, parameters):
    return parameters


def empty_pass(client, path, n_slabs):
    """Wall and driver seconds, and tasks, of a pass that only moves parameters of the real size."""
    with Runner() as runner:
        passes = Passes(open_source(path), runner)
        passes.bounds, passes._reads_in_task = [(0, 1)] * n_slabs, True
        passes._run_length = lambda: 1
        parameters, repeats = [np.ones((32, 32))] * 3, 5
        before, start = client.cluster.scheduler.n_tasks, time.process_time()
        wall, _ = timed(lambda: passes.reduce("empty", no_work, parameters), repeats)
        driver = (time.process_time() - start) / repeats
    return wall, driver, (client.cluster.scheduler.n_tasks - before) / repeats


@case
def projection(scratch):
    size, tiny = 1e9, scratch / "tiny.zarr"
    path = tensor_store(scratch / "x.zarr", size)
    zarr.create_array(tiny, data=np.ones((2, 2)))
    with local_cluster(2, threads=1) as client:
        few = zarr.open_array(path)[:8]
        SylvesterGraphicalModel().fit(few)
        seconds, model = timed(lambda: SylvesterGraphicalModel().fit(path), 1)
        # With 8 samples, what remains is the solver and the round trips.
        small_seconds, small = timed(lambda: SylvesterGraphicalModel().fit(few))
        _, driver, tasks = empty_pass(client, tiny, 1000)
    per_task, per_pass = driver / tasks, small_seconds / small.n_passes_
    per_byte = 2 * (seconds / model.n_passes_ - per_pass) / size
    report(
        "measured",
        core_seconds_per_GB=per_byte * 1e9,
        scheduler_ms_per_task=per_task * 1e3,
        serial_ms_per_pass=per_pass * 1e3,
        passes=model.n_passes_,
    )
    for size in (1e11, 1e13):
        for workers in (100, 1000):
            slabs = math.ceil(size / LARGEST_SLAB)
            run = run_length(slabs, workers)
            tasks = math.ceil(slabs / run)
            costs = {
                "arithmetic": math.ceil(tasks / workers) * run * LARGEST_SLAB * per_byte,
                "the scheduler": tasks * FAN_IN / (FAN_IN - 1) * per_task,
            }
            # Added, since much of the scheduler's work comes before the first task starts.
            one_pass = sum(costs.values()) + per_pass + HOP_SECONDS * math.log(tasks, FAN_IN)
            report(
                f"projected: {size / 1e12:g} TB on {workers:,} workers",
                seconds=model.n_passes_ * one_pass,
                efficiency=size * per_byte / workers / one_pass,
                limited_by=max(costs, key=costs.get),
                needs_storage_GB_per_s=size / one_pass / 1e9,
            )
