import itertools

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from palm_dist import InputError, open_source, windows
from palm_dist.engine import slabs
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner
from palm_dist.engine.slabs import SlabRun, slab_bounds, slab_graph
from palm_dist.io import retry
from palm_dist.io.region import Region
from palm_dist.io.source import Axis, Source
from tests.engine import rigs


class Unread:
    dtype = np.dtype(np.float32)

    def __init__(self, shape, chunks=None):
        self.shape, self.chunks = shape, chunks


class Flaky(Unread):
    failures = 0

    def __getitem__(self, box):
        self.failures -= 1
        if self.failures >= 0:
            rigs.drop_connection()
        return np.ones(self.shape)[box]


def described(array):
    return Source(Region.whole(array, "X"), tuple(map(Axis, array.shape)))


@settings(max_examples=300)
@given(st.integers(1, 5000), st.integers(1, 10**6), st.integers(1, 6000), st.integers(1, 2**26))
def test_slabs_cover_the_samples_fit_the_limit_and_respect_chunks(n, width, chunk, largest):
    bounds = slab_bounds(described(Unread((n, width), (chunk, width))), largest)
    assert bounds[0][0] == 0 and bounds[-1][1] == n
    assert all(left[1] == right[0] for left, right in itertools.pairwise(bounds))
    for start, stop in bounds:
        assert stop - start == 1 or 0 < 4 * width * (stop - start) <= largest
        if 4 * width * min(chunk, n) <= largest:
            assert start % chunk == 0
        else:
            assert start // chunk == (stop - 1) // chunk


def test_small_data_are_one_slab_and_large_ones_are_not_cut_finely():
    assert slab_bounds(described(Unread((100, 10)))) == [(0, 100)]
    large = described(Unread((10**6, 2500), (10, 2500)))
    assert len(slab_bounds(large)) <= 1.05 * large.nbytes / slabs.LARGEST_SLAB


@given(st.integers(1, 6), st.integers(1, 7), st.integers(1, 400), st.booleans())
def test_slabs_of_windows_join_to_the_windows(length, stride, largest, is_lazy):
    series = np.arange(120.0).reshape(40, 3)
    source = windows(da.from_array(series, (7, 2)) if is_lazy else series, length, stride)
    bounds = slab_bounds(source, largest)
    read = dask.get(slab_graph(source, bounds, "s"), [("s", i) for i in range(len(bounds))])
    expected = [series[i : i + length] for i in range(0, 41 - length, stride)]
    assert [(slab.position, slab.start) for slab in read] == [
        (i, b[0]) for i, b in enumerate(bounds)
    ]
    np.testing.assert_array_equal(np.concatenate([slab.values for slab in read]), expected)


def test_building_a_graph_reads_nothing(tmp_path):
    values = rigs.samples("sylvester")
    store = rigs.ScriptedStore(rigs.write_store(tmp_path / "x.zarr", values), tmp_path / "log")
    for data in (store.array(), da.from_zarr(store.array())):
        with Runner() as runner:
            Passes(open_source(data), runner)
        graph = slab_graph(open_source(data), [(0, len(values))], "read")
    assert store.reads() == []
    np.testing.assert_array_equal(dask.get(graph, ("read", 0)).values, values)


def test_a_failed_read_is_tried_again_and_then_named(monkeypatch):
    monkeypatch.setattr(retry, "RETRY_DELAYS", (0, 0))
    array = Flaky((10, 2))
    run = SlabRun(described(array), 1, [(4, 8)], ())
    array.failures = 2
    assert [slab.values.shape for slab in run] == [(4, 2)]
    array.failures = 3
    with pytest.raises(InputError, match="samples 4 to 7 of X: the file server hung up"):
        list(run)
