"""These fail when a library changes something undocumented that we rely on."""

import inspect

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from dask.task_spec import Task
from distributed import Scheduler
from numpy.testing import assert_array_equal

from palm_dist.io.private_api import is_loaded, rebuilt, replace_zarr_arrays, unpinned_task

ONES = np.ones((4, 3))


@pytest.fixture
def store(tmp_path):
    xr.Dataset({"a": (("t", "x"), ONES)}).to_zarr(tmp_path, consolidated=False)
    return tmp_path


def opened(store, **options):
    return xr.open_dataset(store, engine="zarr", consolidated=False, **options).a.variable


def test_whether_a_variable_is_loaded(store):
    assert not is_loaded(opened(store))
    assert is_loaded(opened(store).load())


@pytest.mark.parametrize(
    "wrap",
    [
        lambda store: da.from_zarr(store / "a")[1:],
        lambda store: da.from_zarr(store / "a", inline_array=True)[1:],
        lambda store: opened(store, cache=False)[1:],
        lambda store: opened(store, chunks={}).data[1:],
        lambda store: opened(store, chunks={}, inline_array=True).data[1:],
    ],
)
def test_zarr_arrays_are_replaced_in_a_copy(store, wrap):
    lazy = wrap(store)
    twos = replace_zarr_arrays(lazy, lambda array: zarr.create_array({}, data=2 * ONES))
    assert_array_equal(twos, 2 * ONES[1:])
    assert_array_equal(lazy, ONES[1:])
    assert replace_zarr_arrays(lazy, lambda array: array) is lazy


def test_the_scheduler_spreads_the_tasks_that_are_marked():
    assert "data_producer" in inspect.getsource(Scheduler.is_rootish)
    assert rebuilt(unpinned_task("a", int), float, 1).data_producer
    assert not rebuilt(Task("a", int), float, 1).data_producer
