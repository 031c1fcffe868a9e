import operator
import os
import threading

import dask
import numpy as np
import pytest
from threadpoolctl import OpenBLASController, threadpool_limits

from palm_dist import ResourceError, SylvesterGraphicalModel
from palm_dist.engine import blas as blas_module
from palm_dist.engine import free_cores
from palm_dist.engine import runner as runner_module
from palm_dist.engine.blas import blas_threads
from palm_dist.engine.runner import Runner
from palm_dist.tensor.fields import queries
from tests.engine.rigs import blas


@pytest.fixture(autouse=True)
def quiet_machine(monkeypatch):
    monkeypatch.setattr(blas_module, "free_cores", lambda: 64)


def test_map_keeps_the_order_and_reports_each_result_once():
    seen = []
    with Runner() as runner:
        report = {"on_result": lambda *pair: seen.append(pair)}
        assert runner.map("add", operator.add, [1, 2, 3], runner.share(10), **report) == [
            11,
            12,
            13,
        ]
        assert runner.map("add", operator.add, []) == []
    assert sorted(seen) == [(0, 11), (1, 12), (2, 13)]


def test_arguments_that_look_like_tasks_stay_data():
    with Runner() as runner:
        assert runner.call("list", list, (len, "abc")) == [len, "abc"]


def test_no_two_graphs_share_a_name():
    names = [runner.name("sum") for runner in (Runner(), Runner()) for _ in range(2)]
    assert len(set(names)) == 4 and {dask.utils.key_split(name) for name in names} == {"sum"}


def test_the_process_scheduler_keeps_its_processes_between_graphs():
    with dask.config.set(scheduler="processes", num_workers=1), Runner() as runner:
        pids = {runner.call("pid", os.getpid) for _ in range(2)}
    assert len(pids) == 1 and os.getpid() not in pids


def test_a_refusal_gives_the_memory_needed_and_the_memory_there_is():
    runner = Runner()
    runner.worker_memory = 2**30
    runner.require_memory(2**30, "This", "")
    with pytest.raises(ResourceError, match=r"This needs about 3.00 GiB .* has 1.00 GiB. Shrink"):
        runner.require_memory(3 * 2**30, "This", "Shrink it.")


def test_no_more_tasks_run_at_once_than_fit_together():
    with dask.config.set(num_workers=4), Runner() as runner:
        meeting = threading.Barrier(4, timeout=60)
        assert sorted(runner.map("meet", lambda _: meeting.wait(), range(4))) == [0, 1, 2, 3]
        runner.require_memory(runner.worker_memory / 2, "Half the machine", "")
        assert len(set(runner.map("thread", lambda _: threading.get_ident(), range(50)))) == 1


@pytest.mark.parametrize(("own_limit", "wide"), [(4, 4), (2, 2)])
def test_tasks_and_blas_share_the_cores_within_the_users_limit(monkeypatch, own_limit, wide):
    monkeypatch.setattr(runner_module, "CPU_COUNT", 4)
    with blas_threads(1):  # finds the libraries
        pass
    with threadpool_limits(own_limit), Runner() as runner:
        assert runner.map("blas", blas, range(4)) == [1] * 4
        assert runner.map("blas", blas, range(2)) == [2] * 2
        assert (runner.call("blas", blas), runner.call("blas", blas, wide=True)) == (1, wide)
        assert blas() == own_limit


@pytest.mark.parametrize(("chunks", "threads"), [(1, 4), (2, 2), (8, 1)])
def test_the_chunks_of_a_lazy_result_share_the_cores(monkeypatch, chunks, threads):
    monkeypatch.setattr(queries, "CPU_COUNT", 4)
    monkeypatch.setattr(queries, "CHUNK_BYTES", 1)
    monkeypatch.setattr(queries, "_draw", lambda *_: np.full((1, 2), blas()))
    lazy = SylvesterGraphicalModel.from_parameters([np.eye(2)]).sample(chunks, lazy=True)
    with blas_threads(1):  # finds the libraries
        pass
    with threadpool_limits(4):
        OpenBLASController.clear_controlling_thread()  # as if four were the machine's own number
        assert (np.asarray(lazy) == threads).all()


def test_jobs_that_end_out_of_order_leave_blas_as_it_was():
    with blas_threads(3, may_raise=True):
        first, second = blas_threads(1), blas_threads(2, may_raise=True)
        first.__enter__()
        second.__enter__()
        assert blas() == 1
        first.__exit__(None, None, None)
        assert blas() == 2
        second.__exit__(None, None, None)
        assert blas() == 3


def test_blas_keeps_to_the_free_cores_as_the_load_changes(monkeypatch):
    monkeypatch.setattr(runner_module, "CPU_COUNT", 8)
    with blas_threads(1):  # finds the libraries
        pass
    with threadpool_limits(8), Runner() as runner:
        for free, each_of_two in [(1, 1), (5, 2), (8, 4)]:
            monkeypatch.setattr(blas_module, "free_cores", lambda free=free: free)
            assert runner.call("blas", blas, wide=True) == blas() == free
            assert runner.map("blas", blas, range(2)) == [each_of_two] * 2


@pytest.mark.parametrize(("seconds", "cores"), [(0.2, 1), (3.0, 1), (3.8, 2), (16.0, 8)])
def test_free_cores_are_idle_or_own_time_over_the_time_passed(monkeypatch, seconds, cores):
    now = free_cores._read()
    monkeypatch.setattr(free_cores, "_read", lambda: now)
    monkeypatch.setattr(free_cores, "_free", 0)
    monkeypatch.setattr(free_cores, "_last", type(now)(now.clock - 2, now.free_seconds - seconds))
    assert free_cores.free_cores() == cores
