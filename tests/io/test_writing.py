import dask.array as da
import fsspec
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from palm_dist import InputError, open_source
from palm_dist.io.write import arrays as writing
from palm_dist.io.write.arrays import require_array_target, write_array
from palm_dist.io.write.spreadsheets import escape, unescape

SUFFIXES = ["zarr", "npy", "nc", "csv", "tsv.gz", "parquet"]
VALUES = np.random.default_rng(0).integers(-9, 9, (11, 3)) / 4
LABELS = {"day": pd.date_range("2001-01-01", periods=11), "site": ["=1+1", "a, b", "é"]}


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(writing, "CHUNK_BYTES", 100)
    monkeypatch.setattr(writing, "BATCH_BYTES", 100)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("kind", ["dask", "frame at a URL"])
def test_what_is_written_is_read_back(tmp_path, suffix, kind):
    data, path = (
        xr.DataArray(da.from_array(VALUES, ((1, 5, 2, 3), 2)), LABELS),
        f"{tmp_path}/a.{suffix}",
    )
    if kind != "dask":
        data, path = data.to_pandas(), f"memory://{path}"
    write_array(data * 0, path)
    write_array(data, path, overwrite=True)
    source = open_source(path)
    assert_array_equal(source, VALUES)
    if suffix != "npy":
        assert_array_equal(source.axes[0].labels, LABELS["day"])
        assert list(source.axes[1].labels) == LABELS["site"]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("scheme", ["", "memory://"])
def test_a_failure_leaves_the_old_output_and_nothing_else(tmp_path, scheme, suffix):
    def fail_late(block, block_id):
        if block_id[0] == 2:
            raise ZeroDivisionError
        return block

    path = f"{scheme}{tmp_path}/a.{suffix}"
    filesystem, folder = fsspec.url_to_fs(f"{scheme}{tmp_path}")
    write_array(xr.DataArray(VALUES), path)
    before = filesystem.cat(filesystem.find(folder))
    failing = xr.DataArray(da.ones((11, 3), chunks=4).map_blocks(fail_late, dtype=float))
    with pytest.raises(InputError, match="already exists"):
        write_array(failing, path)
    with pytest.raises(ZeroDivisionError):
        write_array(failing, path, overwrite=True)
    assert filesystem.cat(filesystem.find(folder)) == before


def test_a_target_is_checked_before_the_work(tmp_path):
    with pytest.raises(InputError, match=r"must end in \.zarr or \.npy"):
        require_array_target(tmp_path / "a.xlsx", False)
    with pytest.raises(InputError, match="cannot hold 3 axes"):
        require_array_target(tmp_path / "a.csv", False, ndim=3)
    fsspec.filesystem("memory").pipe(f"{tmp_path}/a.zarr/thesis.tex", b"")
    with pytest.raises(InputError, match="folder of other files"):
        require_array_target(f"memory://{tmp_path}/a.zarr", True)


@given(st.text("'=+-@\t\r 1.a", max_size=5))
def test_escaping_can_be_undone(label):
    assert unescape(escape(label)) == label
