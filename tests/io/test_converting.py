import tracemalloc

import anndata
import dask
import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

from palm_dist import InputError, convert, datasets, open_source
from palm_dist.io.region import Region
from palm_dist.io.sparse import matrix_market, pieces
from palm_dist.io.tables import table
from palm_dist.io.write import arrays as writing

TENSOR = np.arange(1.0, 961).reshape(24, 5, 8)


def assert_complete(path, expected):
    array = zarr.open_group(path, mode="r")["values"]
    assert_array_equal(array[:], expected)
    assert array.nchunks_initialized == array.nchunks > 1
    return array


def peaks_of_converting(path):
    """Up to two, since the interpreter's own tables may happen to grow during one."""
    for _ in range(2):
        tracemalloc.start()
        try:
            with dask.config.set(scheduler="synchronous"):
                convert(path, path.with_name("a.zarr"), overwrite=True)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        yield peak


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
        if region.array.chunks == original.chunks:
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


def test_a_store_does_not_replace_itself(tmp_path):
    convert(datasets.airport_hours(), tmp_path / "a.zarr")
    with pytest.raises(InputError, match="is the input"):
        convert(tmp_path / "a.zarr", tmp_path / "a.zarr", sample_axis="airport", overwrite=True)
    xr.testing.assert_equal(
        xr.open_zarr(tmp_path / "a.zarr")["log_delay"], datasets.airport_hours()
    )


def test_a_table_is_never_held_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "BLOCK_CELLS", 2**16)
    monkeypatch.setattr(writing, "CHUNK_BYTES", 2**19)
    (tmp_path / "a.csv").write_text("a,b,c,d,e,f,g,h\n" + "3,1,4,1,5,9,2,6\n" * 250_000)
    assert any(
        peak < open_source(tmp_path / "a.zarr").nbytes / 2
        for peak in peaks_of_converting(tmp_path / "a.csv")
    )


def sparse_writer(save, form):
    def write(path, values):
        matrix = scipy.sparse.coo_array(values)
        save(path, matrix.tobsr((2, 2)) if form == "bsr" else matrix.asformat(form))

    return write


def save_h5ad(path, matrix):
    anndata.AnnData(matrix).write_h5ad(path)


def save_anndata_zarr(path, matrix):
    anndata.AnnData(matrix).write_zarr(path)


WRITERS = {
    **{
        f"{form}.npz": sparse_writer(scipy.sparse.save_npz, form)
        for form in ("csr", "csc", "coo", "bsr", "dia")
    },
    "dense.npz": np.savez_compressed,
    "coordinate.mtx": sparse_writer(scipy.io.mmwrite, "coo"),
    "array.mtx": scipy.io.mmwrite,
    "csr.h5ad": sparse_writer(save_h5ad, "csr"),
    "csc.h5ad": sparse_writer(save_h5ad, "csc"),
    "csc.zarr": sparse_writer(save_anndata_zarr, "csc"),
}


@pytest.fixture
def small_pieces(monkeypatch, small_chunks):
    monkeypatch.setattr(pieces, "PIECE_ENTRIES", 100)
    monkeypatch.setattr(matrix_market, "PIECE_BYTES", 300)


def draw_counts(rows, columns, rate=0.4):
    return np.random.default_rng(0).poisson(rate, (rows, columns))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("name", WRITERS)
def test_a_matrix_read_in_pieces_is_the_matrix(tmp_path, small_pieces, name, transpose):
    values = draw_counts(40, 26)
    values[10:30] = 0
    WRITERS[name](tmp_path / name, values)
    convert(tmp_path / name, tmp_path / "a.zarr", transpose=transpose)
    expected = values.T if transpose else values
    assert assert_complete(tmp_path / "a.zarr", expected).dtype == values.dtype
    convert(tmp_path / name, tmp_path / "b.zarr", transpose=transpose, columns=["7", "2"])
    assert_array_equal(open_source(tmp_path / "b.zarr"), expected[:, [7, 2]])
    assert {path.name for path in tmp_path.iterdir()} == {name, "a.zarr", "b.zarr"}


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.coo_array])
@pytest.mark.parametrize(("symmetry", "sign"), [("symmetric", 1), ("skew-symmetric", -1)])
def test_a_triangle_read_in_pieces_is_mirrored(tmp_path, small_pieces, form, symmetry, sign):
    values = draw_counts(30, 30, 2.0) / 2
    values += sign * values.T
    scipy.io.mmwrite(tmp_path / "a.mtx", form(values), symmetry=symmetry)
    convert(tmp_path / "a.mtx", tmp_path / "a.zarr")
    assert_complete(tmp_path / "a.zarr", values)


def test_repeated_entries_add_up_across_pieces(tmp_path, small_pieces):
    top = "%%MatrixMarket matrix coordinate pattern general\r\n% a remark\r\n\r\n2 3 201\r\n"
    (tmp_path / "a.mtx").write_bytes((top + "1 2\r\n\r\n" * 200 + "2 3").encode())
    convert(tmp_path / "a.mtx", tmp_path / "a.zarr")
    assert_array_equal(open_source(tmp_path / "a.zarr"), [[0, 200, 0], [0, 0, 1]])


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("", "truncated, with 200 of its 201 entries"),
        ("1 1 1\n1 1 1\n", "more than the 201 entries"),
        ("1 1 many\n", "Line 204"),
        ("3 1 1\n", "Line 204"),
    ],
)
def test_a_fault_in_a_late_piece_is_placed(tmp_path, small_pieces, last, message):
    top = "%%MatrixMarket matrix coordinate integer general\n%\n2 3 201\n"
    (tmp_path / "a.mtx").write_text(top + "1 2 5\n" * 200 + last)
    with pytest.raises(InputError, match=rf"a\.mtx.*{message}"):
        convert(tmp_path / "a.mtx", tmp_path / "a.zarr")
    assert [path.name for path in tmp_path.iterdir()] == ["a.mtx"]


@pytest.mark.parametrize(
    "parts",
    [
        {"format": "csr", "data": [1.0], "indices": [9], "indptr": [0, 1, 1]},
        {"format": "csr", "data": [1.0], "indices": [0], "indptr": [0, 1, 2]},
        {"format": "csr", "data": [1.0], "indices": [0], "indptr": [0, 1, 0]},
        {"format": "csc", "data": [1.0], "indices": [0], "indptr": [-2, 1, 1]},
        {"format": "csr", "data": np.array([{}]), "indices": [0], "indptr": [0, 1, 1]},
        {"format": "coo", "data": [1.0], "row": [0, 1], "col": [0, 1]},
        {"format": "rows", "data": [1.0]},
    ],
)
def test_a_damaged_archive_is_named(tmp_path, parts):
    np.savez(tmp_path / "a.npz", shape=(2, 2), **parts)
    with pytest.raises(InputError, match=r"a\.npz"):
        convert(tmp_path / "a.npz", tmp_path / "a.zarr")
    with pytest.raises(InputError, match=r"a\.npz"):
        open_source(tmp_path / "a.npz")


def test_anndata_whose_pointers_were_never_finished_is_refused(tmp_path):
    WRITERS["csr.h5ad"](tmp_path / "a.h5ad", draw_counts(10, 5))
    with h5py.File(tmp_path / "a.h5ad", "r+") as file:
        file["X/indptr"][-3:] = 0
    with pytest.raises(InputError, match=r"a\.h5ad.*index pointers"):
        convert(tmp_path / "a.h5ad", tmp_path / "a.zarr")
    with pytest.raises(InputError, match=r"a\.h5ad.*index pointers"):
        open_source(tmp_path / "a.h5ad")


@pytest.mark.parametrize(
    "parts",
    [
        {"format": "coo", "coords": [[1, 0], [0, 1]]},
        {"format": "csc", "indices": [1, 0], "indptr": [0, 1, 2]},
    ],
)
def test_half_precision_entries_are_widened(tmp_path, parts):
    np.savez(tmp_path / "a.npz", shape=(2, 2), data=np.float16([1.5, 2]), **parts)
    convert(tmp_path / "a.npz", tmp_path / "a.zarr")
    assert_array_equal(open_source(tmp_path / "a.zarr"), [[0, 2], [1.5, 0]])


@pytest.mark.parametrize("ending", ["", " ", "\r"])
def test_a_matrix_market_file_needs_no_last_line_end(tmp_path, ending):
    text = f"%%MatrixMarket matrix coordinate real general\n2 2 1\n1 2 2.5{ending}"
    (tmp_path / "a.mtx").write_bytes(text.encode())
    convert(tmp_path / "a.mtx", tmp_path / "a.zarr")
    for name in ("a.mtx", "a.zarr"):
        assert_array_equal(open_source(tmp_path / name), [[0, 2.5], [0, 0]])


@pytest.mark.parametrize("name", ["csc.npz", "dense.npz", "coordinate.mtx", "csc.h5ad"])
def test_a_matrix_is_never_held_whole(tmp_path, monkeypatch, name):
    monkeypatch.setattr(pieces, "PIECE_ENTRIES", 2**13)
    monkeypatch.setattr(matrix_market, "PIECE_BYTES", 2**15)
    monkeypatch.setattr(writing, "CHUNK_BYTES", 2**17)
    values = draw_counts(1500, 600, 3.0)
    WRITERS[name](tmp_path / name, values)
    assert any(peak < values.nbytes / 2 for peak in peaks_of_converting(tmp_path / name))
