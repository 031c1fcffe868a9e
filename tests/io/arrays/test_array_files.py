import gzip
import pickle

import anndata
import fsspec
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from palm_dist import InputError, convert, open_source
from palm_dist.io.arrays import memory, npy

TENSOR = np.arange(6000.0).reshape(10, 20, 30)
COUNTS = np.array([[0, 2, 0], [1, 0, 0], [0, 0, 0], [4, 5, 6]], np.float32)


@pytest.fixture(params=["disk", "url"])
def place(request):
    def upload(path):
        fsspec.filesystem("memory").put(str(path), str(path), recursive=True)
        return f"memory://{path}"

    return str if request.param == "disk" else upload


@pytest.fixture(autouse=True)
def every_file_is_large(monkeypatch):
    monkeypatch.setattr(memory, "SMALL_FILE", 0)
    monkeypatch.setattr(npy, "RUN_BYTES", 15_000)


def cells(matrix):
    obs, var = pd.DataFrame(index=list("wxyz")), pd.DataFrame(index=["TP53", "MYC", "NA"])
    return anndata.AnnData(matrix, obs, var, layers={"double": matrix * 2})


@pytest.mark.parametrize("stored", [TENSOR, np.asfortranarray(TENSOR), TENSOR.astype(">i4")])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_tasks_read_their_own_part_of_a_npy_file(tmp_path, place, stored, axis):
    np.save(tmp_path / "a.npy", stored)
    source = open_source(place(tmp_path / "a.npy"), sample_axis=axis)
    message = pickle.dumps(source.select(3, 8))
    assert len(message) < 2000
    assert_array_equal(pickle.loads(message), np.moveaxis(TENSOR, axis, 0)[3:8])
    assert source.read().dtype.isnative


def test_a_small_file_is_read_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "SMALL_FILE", TENSOR.nbytes)
    np.save(tmp_path / "a.npy", TENSOR)
    assert open_source(tmp_path / "a.npy").in_memory


@pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.npz", np.savez)])
def test_pickles_are_refused(tmp_path, name, save):
    save(tmp_path / name, np.array([[{}]]))
    with pytest.raises(InputError, match="pickle"):
        open_source(tmp_path / name)


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_64BIT"])
def test_netcdf_is_unpacked_and_labelled(tmp_path, place, form):
    days = pd.date_range("2001-01-01", periods=20)
    dataset = xr.Dataset({"heat": (("y", "day", "x"), TENSOR), "crs": 0}, {"day": days})
    packing = {"dtype": "int16", "scale_factor": 0.5, "_FillValue": -1}
    dataset.to_netcdf(tmp_path / "a.nc", format=form, encoding={"heat": packing})
    source = open_source(place(tmp_path / "a.nc"), sample_axis="day")
    assert_allclose(np.concatenate([source[:7], source[7:]]), TENSOR.swapaxes(0, 1))
    assert_array_equal(source.axes[0].labels, days)


def test_tasks_read_their_own_part_of_a_netcdf_file(tmp_path):
    data = xr.DataArray(TENSOR, name="heat")
    data.to_netcdf(tmp_path / "a.nc", group="run", encoding={"heat": {"chunksizes": (4, 5, 6)}})
    source = open_source(tmp_path / "a.nc", variable="run/heat")
    message = pickle.dumps(source.select(3, 8))
    assert (len(message) < 5000, source.samples_per_chunk) == (True, 4)
    assert_array_equal(pickle.loads(message), TENSOR[3:8])


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.npy", lambda path: np.save(path, TENSOR)),
        ("a.npz", lambda path: np.savez(path, TENSOR)),
        ("a.mtx", lambda path: scipy.io.mmwrite(path, scipy.sparse.coo_array(TENSOR[0]))),
        ("a.nc", lambda path: xr.DataArray(TENSOR).to_netcdf(path, format="NETCDF3_CLASSIC")),
        ("a.nc", lambda path: xr.DataArray(TENSOR).to_netcdf(path)),
        ("a.h5ad", lambda path: cells(COUNTS).write_h5ad(path)),
        ("a.parquet", lambda path: pd.DataFrame(COUNTS).to_parquet(path)),
    ],
)
def test_a_truncated_file_is_refused(tmp_path, name, save):
    save(tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-1000])
    with pytest.raises(InputError, match=name):
        open_source(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "save"), [("a.npz", scipy.sparse.save_npz), ("a.mtx", scipy.io.mmwrite)]
)
def test_sparse_files_stay_sparse(tmp_path, place, name, save):
    save(tmp_path / name, scipy.sparse.csc_array(COUNTS))
    assert_array_equal(open_source(place(tmp_path / name)).read().toarray(), COUNTS)


def test_an_index_out_of_range_is_refused(tmp_path):
    np.savez(tmp_path / "a.npz", format="csr", shape=(1, 2), data=[1.0], indices=[9], indptr=[0, 1])
    with pytest.raises(InputError, match="indices"):
        open_source(tmp_path / "a.npz")


def test_one_array_of_an_archive(tmp_path):
    np.savez(tmp_path / "a.npz", x=TENSOR, y=COUNTS)
    assert_array_equal(open_source(tmp_path / "a.npz", variable="y"), COUNTS)


@pytest.mark.parametrize("options", [{}, {"transpose": True}])
def test_cell_ranger_output_has_cells_as_samples(tmp_path, options):
    with gzip.open(tmp_path / "matrix.mtx.gz", "wb") as file:
        scipy.io.mmwrite(file, scipy.sparse.coo_array(COUNTS.T))
    (tmp_path / "features.tsv").write_text("E1\tTP53\tGene\nE2\tMYC\tGene\nE3\tNA\tGene\n")
    (tmp_path / "barcodes.tsv").write_text("w\nx\ny\nz\n")
    source = open_source(tmp_path / "matrix.mtx.gz", **options)
    assert_array_equal(source.read().toarray(), COUNTS)
    assert list(source.axes[1].labels) == ["TP53", "MYC", "NA"]


@pytest.mark.filterwarnings("ignore:Writing zarr v2")
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix, scipy.sparse.csc_matrix])
@pytest.mark.parametrize("suffix", ["h5ad", "zarr", None])
def test_anndata_keeps_its_gene_names(tmp_path, form, suffix):
    data = cells(form(COUNTS))
    if suffix:
        getattr(data, f"write_{suffix}")(data := tmp_path / f"a.{suffix}")
    source = open_source(data)
    assert_array_equal(np.asarray(source), COUNTS)
    assert source.is_sparse == (form is not np.asarray)
    assert list(source.axes[1].labels) == ["TP53", "MYC", "NA"]
    assert "'double'" in source.notes[0]
    convert(data, tmp_path / "b.zarr", variable="double", columns=["NA", "MYC"])
    assert_array_equal(open_source(tmp_path / "b.zarr"), COUNTS[:, [2, 1]] * 2)


def test_raw_counts_have_their_own_genes(tmp_path, place):
    data = cells(scipy.sparse.csr_matrix(COUNTS))
    data.raw = data
    data[:, :2].copy().write_h5ad(tmp_path / "a.h5ad")
    source = open_source(place(tmp_path / "a.h5ad"), variable="raw")
    assert_array_equal(source.read().toarray(), COUNTS)
    assert list(source.axes[1].labels) == ["TP53", "MYC", "NA"]


def test_an_empty_matrix_market_file_is_refused(tmp_path):
    (tmp_path / "a.mtx").write_text("%%MatrixMarket matrix array real general\n0 1\n")
    with pytest.raises(InputError, match=r"a\.mtx is empty"):
        open_source(tmp_path / "a.mtx")
