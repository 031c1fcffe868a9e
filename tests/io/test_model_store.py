import json
import os
import shutil
import uuid
import warnings
from concurrent.futures import ThreadPoolExecutor

import fsspec
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from palm_dist import InputError
from palm_dist.io.labels import axis_variables, stored_axis
from palm_dist.io.source import Axis
from palm_dist.io.store.model import read_model, write_model

VALUES = np.random.default_rng(0).normal(size=(20, 20))
CONTENT = xr.Dataset({"psi": (("a", "b"), VALUES), "zeros": ("a", np.zeros(20))}, attrs={"n": 1})


@pytest.fixture(params=["disk", "url"])
def target(request, tmp_path):
    return tmp_path / "model.zarr" if request.param == "disk" else f"memory://{uuid.uuid4().hex}/m"


@pytest.fixture
def saved(tmp_path):
    write_model(tmp_path / "model.zarr", CONTENT, overwrite=False)
    return tmp_path / "model.zarr"


def files(target):
    filesystem, root = fsspec.url_to_fs(str(target))
    return sorted(filesystem.find(root.rpartition("/")[0]))


def test_a_model_is_replaced_only_on_request_and_then_wholly(target):
    write_model(target, CONTENT, overwrite=False)
    count = len(files(target))
    with pytest.raises(InputError, match="already exists"):
        write_model(target, -CONTENT, overwrite=False)
    xr.testing.assert_equal(read_model(target), CONTENT)
    write_model(target, CONTENT.rename(psi="phi"), overwrite=True)
    xr.testing.assert_equal(read_model(target), CONTENT.rename(psi="phi"))
    assert len(files(target)) == count and CONTENT["psi"].encoding == {}


@pytest.mark.parametrize("is_replacing", [False, True])
def test_an_interrupted_save_changes_nothing(target, is_replacing, monkeypatch):
    if is_replacing:
        write_model(target, CONTENT, overwrite=False)
    before, to_zarr = files(target), xr.Dataset.to_zarr

    def interrupted(content, *arguments, **options):
        to_zarr(content[["zeros"]], *arguments, **options)
        raise KeyboardInterrupt

    monkeypatch.setattr(xr.Dataset, "to_zarr", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write_model(target, CONTENT + 1, overwrite=True)
    assert files(target) == before
    if is_replacing:
        xr.testing.assert_equal(read_model(target), CONTENT)


def test_what_a_killed_save_left_at_a_url_does_not_block_the_next():
    url = f"memory://{uuid.uuid4().hex}/m"
    write_model(url, CONTENT, overwrite=False)
    fsspec.filesystem("memory").rm_file(f"{url}/zarr.json")
    write_model(url, CONTENT + 1, overwrite=False)
    xr.testing.assert_equal(read_model(url), CONTENT + 1)


def test_only_a_model_is_ever_replaced_or_read(target):
    with pytest.raises(InputError, match="does not exist"):
        read_model(target)
    CONTENT.to_zarr(str(target), consolidated=False)
    before = files(target)
    with pytest.raises(InputError, match="will not be replaced"):
        write_model(target, CONTENT, overwrite=True)
    with pytest.raises(InputError, match="is not a palm_dist model"):
        read_model(target)
    assert files(target) == before


def test_xarray_opens_a_model_and_stray_files_do_no_harm(saved, recwarn):
    xr.testing.assert_equal(xr.open_zarr(saved, consolidated=False), CONTENT)
    (saved / ".DS_Store").write_text("")
    assert read_model(saved).attrs["n"] == 1 and not recwarn


def test_loading_in_threads_leaves_the_warning_filters_alone(saved):
    before = list(warnings.filters)
    with ThreadPoolExecutor(4) as threads:
        assert all(c.equals(CONTENT) for c in threads.map(read_model, [saved] * 12))
    assert warnings.filters == before


@pytest.mark.parametrize(("version", "message"), [(4, "version 4.*Upgrade"), ("x", "is damaged")])
def test_a_newer_format_is_refused(saved, version, message):
    root = json.loads((saved / "zarr.json").read_text())
    root["attributes"]["format_version"] = version
    (saved / "zarr.json").write_text(json.dumps(root))
    with pytest.raises(InputError, match=message):
        read_model(saved)


def flip_a_bit(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)


@pytest.mark.parametrize(
    ("part", "damage"),
    [
        ("psi", shutil.rmtree),
        ("psi/c/0/0", os.remove),
        ("zeros/c/0", os.remove),
        ("psi/c/0/0", flip_a_bit),
        ("psi/c/0/0", lambda file: os.truncate(file, 100)),
        ("psi/zarr.json", lambda file: os.truncate(file, 100)),
        ("psi/zarr.json", lambda file: file.write_text("{}")),
    ],
)
def test_a_damaged_model_is_refused(saved, part, damage):
    damage(saved / part)
    with pytest.raises(InputError, match=r"model\.zarr is damaged"):
        read_model(saved)


@pytest.mark.parametrize(
    "labels",
    [
        None,
        np.array(["Zürich", "", "=1+1"], dtype=object),
        np.array([3, 1, 2]),
        np.array([52.5, 0.0, -1.0]),
        pd.date_range("2019-03-01", periods=3, freq="h", unit="ns").to_numpy(),
    ],
)
def test_labels_come_back_as_they_were(tmp_path, labels):
    coordinates = axis_variables(Axis(3, "place", labels), "mode")
    write_model(tmp_path / "m", xr.Dataset({"x": ("mode", np.ones(3))}, coordinates), False)
    axis = stored_axis(read_model(tmp_path / "m"), "mode", "place")
    np.testing.assert_array_equal(axis.labels, labels, strict=True)


def test_dates_of_a_coarser_unit_come_back_as_the_same_dates(tmp_path):
    days = np.array(["2019-03-01", "2019-03-03"], "M8[s]")
    coordinates = axis_variables(Axis(2, "day", days), "mode")
    write_model(tmp_path / "m", xr.Dataset({"x": ("mode", np.ones(2))}, coordinates), False)
    np.testing.assert_array_equal(stored_axis(read_model(tmp_path / "m"), "mode", "day")[2], days)
