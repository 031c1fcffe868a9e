import json
import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from palm_dist import InputError, open_source
from palm_dist.io import retry

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")
VALUES = np.arange(1.0, 106).reshape(7, 5, 3)


def weather():
    coordinates = {"day": pd.date_range("2001-01-01", periods=7), "site": list("abcdé")}
    return xr.Dataset({"heat": (("day", "site", "depth"), VALUES.copy())}, coordinates)


def stored(path, dataset=None, zarr_format=3, **encoding):
    dataset = weather() if dataset is None else dataset
    dataset.to_zarr(path, zarr_format=zarr_format, consolidated=False, encoding={"heat": encoding})
    return path


@pytest.mark.parametrize(
    "layout",
    [
        {"zarr_format": 2, "chunks": (3, 2, 2)},
        {"chunks": (3, 2, 2)},
        {"chunks": (2, 2, 3), "shards": (4, 4, 3)},
        {"chunks": (20, 20, 20)},
    ],
)
@pytest.mark.parametrize("scheme", ["", "memory://"])
def test_values_and_labels_survive_any_layout(tmp_path, scheme, layout):
    source = open_source(stored(f"{scheme}{tmp_path}/a.zarr", **layout))
    assert_array_equal(source[2:6], VALUES[2:6])
    assert [axis.name for axis in source.axes] == ["day", "site", "depth"]
    assert_array_equal(source.axes[0].labels, weather().day)
    assert list(source.axes[1].labels) == list("abcdé")
    assert source.samples_per_chunk == layout["chunks"][0]


def test_an_array_inside_a_store_finds_its_labels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stored("a.zarr")
    sources = open_source("a.zarr/heat"), open_source(zarr.open_group("a.zarr", mode="r")["heat"])
    assert [list(source.axes[1].labels) for source in sources] == [list("abcdé")] * 2
    monkeypatch.chdir("/")  # as on a worker
    assert_array_equal(pickle.loads(pickle.dumps(sources[0])), VALUES)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    "packing",
    [
        {"dtype": "int16", "scale_factor": 0.5, "add_offset": 20.0, "_FillValue": -999},
        {"dtype": "int16", "_FillValue": -1},
        {"dtype": "uint8", "scale_factor": 0.5, "_FillValue": 0},
        {"dtype": "int8", "_Unsigned": "true", "scale_factor": 0.5, "_FillValue": -1},
        {"dtype": "float32", "_FillValue": -9999.0},
        {"dtype": "float32", "missing_value": 1e20, "_FillValue": None},
    ],
)
def test_cf_packing_is_undone(tmp_path, zarr_format, packing):
    dataset = weather()
    dataset.heat[1, 2, 0] = np.nan
    assert_allclose(open_source(stored(tmp_path, dataset, zarr_format, **packing)), dataset.heat)


@pytest.mark.parametrize(
    ("layout", "key"),
    [
        ({"zarr_format": 2, "chunks": (3, 2, 3)}, "heat/1.1.0"),
        ({"chunks": (3, 2, 3)}, "heat/c/1/1/0"),
        ({"chunks": (1, 1, 3), "shards": (3, 2, 3)}, "heat/c/1/1/0"),
    ],
)
def test_a_missing_chunk_is_named_by_the_read_that_needs_it(tmp_path, layout, key):
    (stored(tmp_path, **layout) / key).unlink()
    source = open_source(tmp_path)
    assert_array_equal(source[:3], VALUES[:3])
    with pytest.raises(InputError, match=f"{key}.* is missing"):
        source[4:]


def test_a_chunk_of_zeros_that_was_written_is_not_missing(tmp_path):
    zarr.create_array(
        tmp_path, data=np.zeros((4, 2)), chunks=(2, 2), config={"write_empty_chunks": True}
    )
    assert not open_source(tmp_path).read().any()


def test_missing_labels_are_not_made_up(tmp_path):
    (stored(tmp_path) / "day/c/0").unlink()
    with pytest.raises(InputError, match=r"labels in .*day is missing"):
        open_source(tmp_path)


def test_a_truncated_chunk_is_named(tmp_path):
    chunk = stored(tmp_path, chunks=(3, 5, 3)) / "heat/c/1/0/0"
    chunk.write_bytes(chunk.read_bytes()[:20])
    with pytest.raises(InputError, match=r"Chunk heat/c/1/0/0 .* is corrupt"):
        open_source(tmp_path).read()


def test_a_passing_failure_is_retried(tmp_path, monkeypatch):
    source, failures = open_source(stored(tmp_path)), [OSError("busy")] * 2
    read = zarr.Array.__getitem__

    def flaky(array, index):
        if failures:
            raise failures.pop()
        return read(array, index)

    monkeypatch.setattr(zarr.Array, "__getitem__", flaky)
    monkeypatch.setattr(retry, "RETRY_DELAYS", (0, 0, 0))
    assert_array_equal(source, VALUES)


@pytest.mark.parametrize("array", ["heat", "day"])
def test_pickle_is_refused(tmp_path, array):
    file = stored(tmp_path, zarr_format=2) / array / ".zarray"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"filters": [{"id": "pickle"}]}))
    with pytest.raises(InputError, match="pickle"):
        open_source(tmp_path)


def test_one_of_several_variables_may_be_chosen(tmp_path):
    dataset = weather().assign(rain=weather().heat * 2).assign_coords(height=("site", np.ones(5)))
    for data in (stored(tmp_path, dataset), dataset):
        assert list(open_source(data).axes[-1].labels) == ["heat", "rain"]
        with pytest.raises(InputError, match="no variable 'snow'"):
            open_source(data, variable="snow")
        assert_array_equal(open_source(data, variable="rain"), VALUES * 2)


def test_a_variable_in_a_nested_group(tmp_path):
    weather().to_zarr(tmp_path, group="run1", consolidated=False)
    source = open_source(tmp_path, variable="run1/heat")
    assert_array_equal(source, VALUES)
    assert list(source.axes[1].labels) == list("abcdé")
    with pytest.raises(InputError, match="run1"):
        open_source(tmp_path)


def test_what_is_not_a_store_is_named(tmp_path):
    (tmp_path / "data.xyz").touch()
    for name, message in [
        ("", "no zarr store"),
        ("a.zarr", "no zarr store"),
        ("a.csv", "no file"),
        ("data.xyz", "Cannot tell the format"),
    ]:
        with pytest.raises(InputError, match=message):
            open_source(tmp_path / name)
