"""MATLAB, NIfTI, plain HDF5, several NetCDF files, and Matrix Market as programs write it."""

import pickle
from pathlib import Path

import fsspec
import h5py
import nibabel
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from palm_dist import InputError, open_source
from palm_dist.io.arrays import memory

YEARS = Path(__file__).parents[1] / "inputs" / "years"
TENSOR = np.arange(120.0).reshape(2, 3, 4, 5)


@pytest.fixture(autouse=True)
def every_file_is_large(monkeypatch):
    monkeypatch.setattr(memory, "SMALL_FILE", 0)


def test_matlab_5_with_labels_structs_and_sparse_matrices(tmp_path):
    path, names = tmp_path / "a.mat", np.array(["Fz", "Cz", "Pz"], object)
    scipy.io.savemat(path, {"X": TENSOR[:1], "channels": names, "rate": 256, "y": [1, 2]})
    source = open_source(path)
    assert_array_equal(source, TENSOR[:1], strict=True)
    assert list(source.axes[1].labels) == list(names)
    scipy.io.savemat(path, {"S": scipy.sparse.csc_array(TENSOR[0, 0]), "study": {"X": TENSOR}})
    with pytest.raises(InputError, match=r"several variables: S, study\.X"):
        open_source(path)
    assert_array_equal(open_source(path, variable="study.X"), TENSOR)
    assert_array_equal(open_source(path, variable="S").read().toarray(), TENSOR[0, 0])


def test_matlab_7_3_stores_its_axes_in_reverse(tmp_path):
    with h5py.File(path := tmp_path / "a.mat", "w", userblock_size=512) as file:
        file.create_dataset("X", data=TENSOR.T).attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    assert_array_equal(open_source(path), TENSOR)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nii.bz2", "a.nii.xz"])
@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
def test_the_volumes_of_a_nifti_series_are_scaled_samples(tmp_path, kind, name):
    with fsspec.open(tmp_path / name, "wb", compression="infer") as file:
        file.write(kind(TENSOR / 7, np.eye(4), dtype=np.int16).to_bytes())
    part = pickle.loads(pickle.dumps(open_source(tmp_path / name).select(1, 4)))
    assert_allclose(part, np.moveaxis(TENSOR, 3, 0)[1:4] / 7, atol=1e-3)


def test_plain_hdf5_and_what_was_never_written(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["run/x"], file["run/t"] = TENSOR, [0, 1]
    assert_array_equal(open_source(tmp_path / "a.h5"), TENSOR)
    with h5py.File(tmp_path / "a.h5", "a") as file:
        file.create_dataset("half", (4, 3), "f8", chunks=(2, 3))[:2] = 1
    with pytest.raises(InputError, match="/half, but part of that was never written"):
        open_source(tmp_path / "a.h5", variable="half")


@pytest.mark.parametrize("data", [YEARS, YEARS / "t_*.nc"])
def test_a_folder_or_pattern_of_netcdf_files(data):
    (expected,) = xr.concat(map(xr.load_dataset, sorted(YEARS.iterdir())), "time").values()
    source = open_source(data)
    assert source.shape == (40, 3, 4)
    assert_array_equal(source, expected)


def write_part(path, times, units="K", x=(0, 1), **attributes):
    values = np.add.outer(times, [0.0, 0.5])
    data = xr.DataArray(values, {"time": times, "x": list(x)}, name="a")
    data.assign_attrs(units=units, **attributes).to_netcdf(path)


def test_files_are_joined_in_time_order_each_with_its_own_marks(tmp_path):
    (folder := tmp_path / "run [1]").mkdir()
    write_part(folder / "a.nc", [2, 3], valid_max=3.0)
    write_part(folder / "b.nc", [0, 1], valid_max=1.0)
    assert_array_equal(open_source(folder / "*.nc")[:, 1], [0.5, np.nan, 2.5, np.nan])


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"times": [1, 2]}, "overlap at time 1"),
        ({"times": [0, 1]}, "do not continue"),
        ({"times": [2, 3], "x": (0, 7)}, "do not continue"),
        ({"times": [2, 3], "units": "degC"}, "in 'K' in .*a.nc, but in 'degC'"),
    ],
)
def test_files_that_do_not_continue_each_other(tmp_path, second, message):
    write_part(tmp_path / "a.nc", [0, 1])
    write_part(tmp_path / "b.nc", **second)
    with pytest.raises(InputError, match=message):
        open_source(tmp_path)


def test_a_netcdf_file_with_strings_can_be_opened_while_in_use(tmp_path):
    xr.DataArray(np.ones((3, 2)), {"site": ["a", "b"]}, ("t", "site")).to_netcdf(tmp_path / "a.nc")
    sources = []
    for _ in range(3):
        sources.append(open_source(tmp_path / "a.nc"))
        assert sources[-1].read().sum() == 6


@pytest.mark.parametrize(
    ("name", "call"), [("a.grib2", "cfgrib"), ("a.edf", "read_raw"), ("a.fits.gz", "getdata")]
)
def test_formats_that_are_not_read_come_with_two_lines(tmp_path, name, call):
    (tmp_path / name).touch()
    with pytest.raises(InputError, match=call) as refusal:
        open_source(tmp_path / name)
    _, *lines = str(refusal.value).splitlines()
    assert len(lines) == 2 and compile("\n".join(lines), name, "exec")


def matrix_market(folder, field, line):
    text = f"%%MatrixMarket matrix coordinate {field} general\n2 1e+01 2\n1 1 4\n{line}\n"
    (folder / "a.mtx").write_text(text)
    return open_source(folder / "a.mtx")


@pytest.mark.parametrize("field", ["integer", "real"])
@pytest.mark.parametrize(
    "line", ["2 10 1e+05", "2 1e+01 100000", "2\t10.0  1.0E5 ", "2 10 +100000"]
)
def test_matrix_market_numbers_in_any_notation(tmp_path, field, line):
    assert matrix_market(tmp_path, field, line).read()[1, 9] == 100_000


@pytest.mark.parametrize("value", ["1.5", "3,5", "1D+05", "3 4", "", "3-", "1e", "1e-"])
def test_no_matrix_market_value_is_read_in_part(tmp_path, value):
    with pytest.raises(InputError, match="Line 4"):
        matrix_market(tmp_path, "integer", f"2 1 {value}")
