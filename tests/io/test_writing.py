import contextlib
import os
import resource

import dask.array as da
import fsspec
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from palm_dist import InputError, ResourceError, open_source
from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.io.store.model import write_model
from palm_dist.io.write import arrays as writing
from palm_dist.io.write import atomic, drafts
from palm_dist.io.write.arrays import require_array_target, write_array
from palm_dist.io.write.atomic import staged_store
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


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@contextlib.contextmanager
def room_for(size):
    """To a writer, a limit on a file's size is like a disk that fills up there."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("kind", [*SUFFIXES, "model", "checkpoint"])
def test_a_full_disk_is_named_and_changes_nothing(tmp_path, monkeypatch, kind):
    monkeypatch.undo()
    data, path = (
        xr.DataArray(np.random.default_rng(0).normal(size=(900, 3))),
        tmp_path / f"a.{kind}",
    )
    write = {
        "model": lambda: write_model(path, data.to_dataset(name="x"), True),
        "checkpoint": lambda: Checkpoint(path, {}).save("state", data.values),
    }.get(kind, lambda: write_array(data, path, True))
    write()
    before = contents(tmp_path)
    for missing in (96, 5000):
        with (
            pytest.raises(OSError, match=rf"Cannot write .*a\.{kind}.*: File too large"),
            room_for(max(map(len, before.values())) - missing),
        ):
            write()
        assert contents(tmp_path) == before and len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("scheme", ["", "memory://"])
def test_a_later_run_clears_the_drafts_of_dead_runs_only(tmp_path, monkeypatch, scheme):
    filesystem, folder = fsspec.url_to_fs(f"{scheme}{tmp_path}")
    path = f"{scheme}{tmp_path}/a.zarr"

    def begin(target):
        draft = (run := staged_store(target, True)).__enter__()
        write_array(xr.DataArray(VALUES), f"{scheme}{tmp_path}/source.zarr", True)
        filesystem.mv(f"{folder}/source.zarr", draft, recursive=True)
        return run, draft

    live = begin(path)
    with monkeypatch.context() as patch:
        for module in (atomic, drafts):  # the number of this process, but another start time
            patch.setattr(module, "draft_token", lambda: f"{os.getpid():08x}{0:024x}")
        dead, other = begin(path), begin(f"{scheme}{tmp_path}/b.zarr")
    write_array(xr.DataArray(VALUES), path)
    assert [filesystem.exists(run[1]) for run in (live, dead, other)] == [True, False, True]
    with pytest.raises(ResourceError, match="Another run is writing"):
        dead[0].__exit__(None, None, None)
    assert_array_equal(open_source(path), VALUES)


@pytest.mark.parametrize("name", ["k[1]", "k*", "k?"])
@pytest.mark.parametrize("scheme", ["", "memory://"])
def test_a_path_is_literal(tmp_path, scheme, name):
    filesystem, folder = fsspec.url_to_fs(f"{scheme}{tmp_path}")
    write_array(xr.DataArray(VALUES), f"{scheme}{tmp_path}/k1.zarr")
    write_model(f"{scheme}{tmp_path}/k1", xr.Dataset({"x": ("a", [1])}), False)
    before = filesystem.cat(filesystem.find(folder))
    for factor in (2, 3):
        write_array(xr.DataArray(factor * VALUES), f"{scheme}{tmp_path}/{name}.zarr", True)
        write_model(f"{scheme}{tmp_path}/{name}", xr.Dataset({"x": ("a", [factor])}), True)
    after = {key: filesystem.cat_file(key) for key in filesystem.find(folder)}
    assert before.items() <= after.items() and len(after) == 2 * len(before)
    assert_array_equal(open_source(f"{scheme}{tmp_path}/{name}.zarr"), 3 * VALUES)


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
