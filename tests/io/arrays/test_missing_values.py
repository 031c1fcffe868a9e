"""What the netCDF library masks is the reference."""

import dask.array as da
import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from palm_dist import open_source
from palm_dist.io.arrays import memory

STORED = np.array([[-56, 0, 3], [7, 100, 20]])
MASKED = np.ma.masked_equal([[1, 9], [9, 4]], 9)
GAPS = [[1, np.nan], [np.nan, 4]]


def written(path, dtype, form="NETCDF4", **attributes):
    """Its last record is never written."""
    with netCDF4.Dataset(path, "w", format=form) as file:
        file.createDimension("time", None)
        file.createDimension("x", 3)
        file.createVariable("time", "i4", "time")[:] = [0, 1, 2]
        variable = file.createVariable("a", dtype, ("time", "x"))
        variable[:2] = STORED
        variable.setncatts(attributes)
    return path


@pytest.mark.parametrize(
    ("dtype", "attributes"),
    [
        ("f4", {}),
        ("i4", {"valid_min": np.int32(0)}),
        ("f8", {"valid_max": 20.0, "missing_value": 3.0}),
        ("i2", {"valid_range": np.int16([0, 20]), "scale_factor": 0.1, "add_offset": 273.15}),
        ("i2", {"valid_min": np.int16(3), "scale_factor": np.float32(-0.3)}),
    ],
)
@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_every_way_to_open_netcdf_masks_the_same(tmp_path, monkeypatch, form, dtype, attributes):
    monkeypatch.setattr(memory, "SMALL_FILE", 0)
    path = written(tmp_path / "a.nc", dtype, form, **attributes)
    with netCDF4.Dataset(path) as file:
        expected = file["a"][:].astype(float).filled(np.nan)
        assert np.isnan(expected[2]).all()
        assert_allclose(open_source(file["a"]), expected, rtol=1e-6)
    for options in ({}, {"chunks": {}}, {"mask_and_scale": False}):
        with xr.open_dataset(path, **options) as dataset:
            assert_allclose(open_source(dataset), expected, rtol=1e-6)
    for data in (path, xr.load_dataset(path)):
        assert_allclose(open_source(data), expected, rtol=1e-6)


def test_a_range_of_reals_over_packed_integers_is_in_unpacked_units(tmp_path):
    path = written(tmp_path / "a.nc", "i2", add_offset=200.0, valid_range=np.float32([150, 250]))
    assert_array_equal(open_source(path)[:2], [[np.nan, 200, 203], [207, np.nan, 220]])


def test_a_range_lapses_when_the_values_are_changed(tmp_path):
    data = xr.load_dataset(written(tmp_path / "a.nc", "f4", valid_max=np.float32(100))).a[:2]
    assert_array_equal(open_source((data + 273).assign_attrs(data.attrs)), STORED + 273)


def test_unsigned_bytes(tmp_path):
    array = zarr.create_array({}, data=STORED.astype("i1"), attributes={"_Unsigned": "true"})
    for data in (array, written(tmp_path / "a.nc", "i1", _Unsigned="true")):
        assert_array_equal(open_source(data)[:2], STORED % 256)


def test_a_valid_range_in_zarr():
    array = zarr.create_array({}, data=STORED, attributes={"valid_range": [0, 20]})
    assert_array_equal(open_source(array), [[np.nan, 0, 3], [7, np.nan, 20]])


@pytest.mark.parametrize("encoding", [{}, {"_FillValue": 0}])
def test_zero_is_missing_in_zarr_format_2_only_where_it_was_made_so(tmp_path, encoding):
    dataset = xr.Dataset({"a": (("t", "x"), STORED)})
    dataset.to_zarr(tmp_path, zarr_format=2, encoding={"a": encoding})
    assert_array_equal(
        open_source(tmp_path), dataset.a.where(dataset.a != 0) if encoding else STORED
    )


@pytest.mark.parametrize(
    "data",
    [
        list(MASKED),
        da.from_array(MASKED, 1),
        da.ma.masked_equal(da.from_array(MASKED.data, 1), 9),
        da.from_array(MASKED.data * 1.0).map_blocks(np.ma.masked_equal, 9, meta=np.empty((0, 0))),
        xr.DataArray(MASKED.data, attrs={"_FillValue": 9}),
    ],
)
def test_masks_are_kept(data):
    assert_array_equal(open_source(data), GAPS)


@pytest.mark.parametrize(
    ("attributes", "wanted"),
    [
        ({"valid_max": np.int16(255)}, STORED % 256),
        ({"valid_range": np.int16([1, 200])}, np.where(STORED == 0, np.nan, STORED % 256)),
        ({"valid_max": np.int16(200), "scale_factor": np.float32(-0.1)}, STORED % 256 * -0.1),
        ({"valid_range": np.int16([-300, 255])}, STORED),
    ],
)
def test_a_range_up_to_255_makes_bytes_unsigned(tmp_path, attributes, wanted):
    path = written(tmp_path / "a.nc", "i1", "NETCDF3_CLASSIC", **attributes)
    listed = {key: value.tolist() for key, value in attributes.items()}
    array = zarr.create_array({}, data=STORED.astype("i1"), attributes=listed)
    for data in (path, xr.load_dataset(path), array):
        assert_allclose(open_source(data)[:2], wanted, rtol=1e-6)


@pytest.mark.parametrize("small", [0, 2**20])
@pytest.mark.parametrize("mark", [np.float32(-9999.9), [-9999.9]])
def test_plain_hdf5_has_fill_values_too(tmp_path, monkeypatch, mark, small):
    monkeypatch.setattr(memory, "SMALL_FILE", small)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["a"] = MASKED.astype("f4").filled(-9999.9)
        file["a"].attrs["_FillValue"] = mark
    assert_array_equal(open_source(tmp_path / "a.h5"), GAPS)
