"""A projection, not a measurement: large fits on 100 and on 1,000 workers.

It is worked out from four costs that are measured here on two workers. It assumes workers of one
core like this one, storage that keeps up with them, and links of 0.5 ms and 1 GB/s.
"""

import math
import time

import numpy as np
import zarr

from benchmarks.clusters.cluster import tensor_store
from benchmarks.harness import case, report, timed
from benchmarks.tables.real_sizes import write_cells
from palm_dist import SquareRootGraphicalModel, SylvesterGraphicalModel, local_cluster, open_source
from palm_dist.engine.passes import FAN_IN, Passes, run_length
from palm_dist.engine.runner import Runner
from palm_dist.engine.slabs import LARGEST_SLAB

HOP_SECONDS, LINK_BYTES_PER_SECOND = 0.0005, 1e9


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


def seconds_per_task(client, scratch):
    zarr.create_array(tiny := scratch / "tiny.zarr", data=np.ones((2, 2)))
    _, driver, tasks = empty_pass(client, tiny, 1000)
    return driver / tasks


def project(name, slabs, core_seconds, serial_seconds, passes, per_task, result_bytes):
    """`core_seconds` are for one slab, in all the `passes`. Each task returns `result_bytes`."""
    for workers in (100, 1000):
        run = run_length(slabs, workers)
        tasks = math.ceil(slabs / run)
        transfers = tasks / workers + FAN_IN * math.log(tasks, FAN_IN)
        costs = {
            "arithmetic": math.ceil(tasks / workers) * run * core_seconds,
            "the scheduler": passes * tasks * FAN_IN / (FAN_IN - 1) * per_task,
            "the links": passes * transfers * (HOP_SECONDS + result_bytes / LINK_BYTES_PER_SECOND),
            "serial work": serial_seconds,
        }
        # Added, since much of the scheduler's work comes before the first task starts.
        seconds = sum(costs.values())
        report(
            f"projected: {name} on {workers:,} workers",
            seconds=seconds,
            efficiency=slabs * core_seconds / workers / seconds,
            limited_by=max(costs, key=costs.get),
            needs_storage_GB_per_s=passes * slabs * LARGEST_SLAB / seconds / 1e9,
        )


@case
def tensors(scratch):
    path = tensor_store(scratch / "x.zarr", size := 1e9)
    with local_cluster(2, threads=1) as client:
        few = zarr.open_array(path)[:8]
        SylvesterGraphicalModel().fit(few)
        seconds, model = timed(lambda: SylvesterGraphicalModel().fit(path), 1)
        # With 8 samples, what remains is the solver and the round trips.
        small_seconds, small = timed(lambda: SylvesterGraphicalModel().fit(few))
        per_task, passes = seconds_per_task(client, scratch), model.n_passes_
    serial = passes * small_seconds / small.n_passes_
    per_byte = 2 * (seconds - serial) / size
    report(
        "measured",
        core_seconds_per_GB=per_byte * 1e9,
        scheduler_ms_per_task=per_task * 1e3,
        serial_seconds=serial,
        passes=passes,
    )
    for size in (1e11, 1e13):
        costs = LARGEST_SLAB * per_byte, serial, passes, per_task, 3 * 8 * 32**2
        project(f"{size / 1e12:g} TB", math.ceil(size / LARGEST_SLAB), *costs)


@case
def cells(scratch):
    """2,000 genes. As at full size, the workers have no room to keep the scores."""
    n, p = 250_000, 2000
    paths = [write_cells(scratch / f"{rows}.zarr", rows, p) for rows in (5000, n)]
    with local_cluster(2, threads=1, memory="1GB") as client:
        SquareRootGraphicalModel().fit(paths[0])
        serial = timed(lambda: SquareRootGraphicalModel().fit(paths[0]), 1)[0]
        seconds, model = timed(lambda: SquareRootGraphicalModel().fit(paths[1]), 1)
        per_task = seconds_per_task(client, scratch)
    per_row, row_bytes = 2 * (seconds - serial) / n, open_source(paths[1]).nbytes / n
    report(
        "measured",
        core_seconds_per_million_cells=per_row * 1e6,
        scheduler_ms_per_task=per_task * 1e3,
        serial_seconds=serial,
        passes=model.n_passes_,
    )
    # On the safe side: as if every pass, a pilot's too, read all rows and returned a Gram matrix.
    rows = LARGEST_SLAB / row_bytes
    costs = rows * per_row, serial, model.n_passes_, per_task, 4 * p * p
    project("100 million cells", math.ceil(1e8 / rows), *costs)
