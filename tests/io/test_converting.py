import tracemalloc

import dask
import numpy as np
import pytest
import scipy.sparse
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

from palm_dist import InputError, convert, datasets, open_source
from palm_dist.io import table_files, writing
from palm_dist.io.region import Region

TENSOR = np.arange(1.0, 961).reshape(24, 5, 8)


def assert_complete(path, expected):
    array = zarr.open_group(path, mode="r")["values"]
    assert_array_equal(array[:], expected)
    assert array.nchunks_initialized == array.nchunks > 1
    return array


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(writing, "CHUNK_BYTES", 1600)


@pytest.mark.parametrize("transpose", [False, True])
def test_a_table_keeps_its_labels(tmp_path, transpose):
    convert(datasets.FOLDER / "airport_delays.csv", tmp_path / "a.zarr", transpose=transpose)
    stored, delays = (
        xr.open_zarr(tmp_path / "a.zarr")["values"].to_pandas(),
        datasets.airport_delays(),
    )
    expected = delays.T if transpose else delays
    assert_array_equal(stored, expected)
    assert [list(labels) for labels in stored.axes] == [list(labels) for labels in expected.axes]
    assert [path.name for path in tmp_path.iterdir()] == ["a.zarr"]


@pytest.mark.parametrize("chunks", [(24, 2, 3), (7, 5, 8), (19, 3, 8)])
@pytest.mark.parametrize("axis", [0, 2, None])
def test_any_chunks_become_chunks_of_samples(tmp_path, small_chunks, chunks, axis):
    convert(
        zarr.create_array({}, data=TENSOR, chunks=chunks), tmp_path / "a.zarr", sample_axis=axis
    )
    expected = TENSOR[np.newaxis] if axis is None else np.moveaxis(TENSOR, axis, 0)
    array = assert_complete(tmp_path / "a.zarr", expected)
    assert np.prod(array.chunks) * 8 <= 1600
    assert axis is None or array.chunks[1:] == expected.shape[1:]


def test_chunks_that_span_all_samples_are_decoded_once(tmp_path, small_chunks, monkeypatch):
    original, read, sizes = zarr.create_array({}, data=TENSOR, chunks=(24, 2, 3)), Region._read, []

    def counted(region):
        if region.array is original:
            sizes.append(region.shape[0])
        return read(region)

    monkeypatch.setattr(Region, "_read", counted)
    convert(original, tmp_path / "a.zarr")
    assert set(sizes) == {24}


def test_chunks_of_zeros_are_written(tmp_path, small_chunks):
    matrix = scipy.sparse.csr_array(([3], ([0], [1])), shape=(100, 10))
    convert(matrix, tmp_path / "a.zarr")
    assert_complete(tmp_path / "a.zarr", matrix.toarray())


def test_absent_chunks_are_filled_only_on_request_and_counted(tmp_path, small_chunks):
    counts = TENSOR.copy()
    counts[8:16] = 0
    zarr.create_array(tmp_path / "in.zarr", data=counts, chunks=(8, 5, 8))
    with pytest.raises(InputError, match=r"Chunk c/1/0/0 is missing.*--absent-is-zero"):
        convert(tmp_path / "in.zarr", tmp_path / "a.zarr")
    assert [path.name for path in tmp_path.iterdir()] == ["in.zarr"]
    notes = convert(tmp_path / "in.zarr", tmp_path / "a.zarr", absent_is_zero=True)
    assert "Filled 1 absent chunk(s), of 3, with zeros." in notes
    assert_complete(tmp_path / "a.zarr", counts)
    with pytest.raises(InputError, match="is not one"):
        convert(counts, tmp_path / "b.zarr", absent_is_zero=True)


def test_a_store_can_be_converted_in_place(tmp_path):
    convert(datasets.airport_hours(), tmp_path / "a.zarr")
    convert(tmp_path / "a.zarr", tmp_path / "a.zarr", sample_axis="airport", overwrite=True)
    expected = datasets.airport_hours().transpose("airport", ...)
    xr.testing.assert_equal(xr.open_zarr(tmp_path / "a.zarr")["log_delay"], expected)


def test_a_table_is_never_held_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(table_files, "BLOCK_CELLS", 2**16)
    monkeypatch.setattr(writing, "CHUNK_BYTES", 2**19)
    (tmp_path / "a.csv").write_text("a,b,c,d,e,f,g,h\n" + "3,1,4,1,5,9,2,6\n" * 250_000)
    tracemalloc.start()
    try:
        with dask.config.set(scheduler="synchronous"):
            convert(tmp_path / "a.csv", tmp_path / "a.zarr")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < open_source(tmp_path / "a.zarr").nbytes / 2
