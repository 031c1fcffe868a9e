from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from palm_dist import InputError, SquareRootGraphicalModel, open_source

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")
LOST = Path(__file__).parents[1] / "inputs" / "lost_chunk.zarr"
COUNTS = np.random.default_rng(0).poisson(3, (40, 6))


@pytest.mark.parametrize("wrap", [str, zarr.open_array, lambda path: da.from_zarr(path)[50:] + 1])
def test_a_lost_chunk_of_counts_stops_a_fit(wrap):
    with pytest.raises(InputError, match="Chunk c/1/0 is missing"):
        SquareRootGraphicalModel("poisson").fit(wrap(LOST))


@pytest.mark.parametrize("chunks", [None, {}])
def test_a_lost_chunk_is_named_through_xarray(tmp_path, chunks):
    xr.Dataset({"a": (("t", "x"), COUNTS)}).to_zarr(tmp_path, encoding={"a": {"chunks": (10, 6)}})
    (tmp_path / "a/c/2/0").unlink()
    data = xr.open_zarr(tmp_path, chunks=chunks).a[:, [4, 0, 1]]
    assert_array_equal(open_source(data[:20]), COUNTS[:20, [4, 0, 1]])
    with pytest.raises(InputError, match="Chunk a/c/2/0 is missing"):
        open_source(data[::3]).read()


def test_a_half_written_shard_and_a_store_never_written_are_named():
    array = zarr.create_array({}, shape=(40, 6), dtype=int, chunks=(10, 6), shards=(40, 6))
    with pytest.raises(InputError, match="Shard c/0/0"):
        open_source(array).read()
    array[:20] = COUNTS[:20]
    with pytest.raises(InputError, match=r"Shard c/0/0, or a chunk of it, .* \(20, 0\)"):
        open_source(array).read()


@given(st.sampled_from([8, 13, 60]), st.integers(1, 4), st.sampled_from([2, 3]), st.integers(0, 99))
def test_the_empty_chunks_of_sparse_counts_are_zeros(rows, columns, zarr_format, seed):
    values = np.random.default_rng(seed).poisson(0.03, (60, 5))
    values[0, 0] = 1
    array = zarr.create_array({}, data=values, chunks=(rows, columns), zarr_format=zarr_format)
    assert_array_equal(open_source(array), values)


@pytest.mark.parametrize("transpose", [False, True])
def test_rare_variables_do_not_excuse_a_chunk_of_common_ones(transpose):
    values = np.c_[COUNTS, np.eye(40, 6, dtype=int)]
    values[10:20] = 0
    data, chunks = (values.T, (6, 10)) if transpose else (values, (10, 6))
    array = zarr.create_array({}, data=data, chunks=chunks)
    assert_array_equal(open_source(array, transpose=transpose, columns=[6, 7]), values[:, 6:8])
    with pytest.raises(InputError, match="is missing"):
        open_source(array, transpose=transpose).read()


def test_land_that_is_missing_in_every_sample_is_not_lost():
    values = COUNTS + 0.5
    values[:, :3] = np.nan
    array = zarr.create_array({}, data=values, chunks=(10, 3), fill_value=np.nan)
    assert_array_equal(open_source(array), values)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_stale_consolidated_metadata_hide_no_samples(tmp_path, zarr_format):
    xr.Dataset({"a": (("t", "x"), COUNTS)}).to_zarr(tmp_path, zarr_format=zarr_format)
    zarr.open_array(tmp_path / "a", mode="a").append(COUNTS)
    group = zarr.open_group(tmp_path, mode="r")
    assert group["a"].shape == (40, 6)
    for data in (tmp_path, group, group["a"]):
        assert_array_equal(open_source(data), np.r_[COUNTS, COUNTS])
    with pytest.raises(InputError, match="stale"):
        open_source(xr.open_zarr(tmp_path))
