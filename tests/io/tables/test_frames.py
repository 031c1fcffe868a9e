"""DataFrames in memory, and the same in Parquet files."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from palm_dist import InputError, open_source
from palm_dist.io.tables import table

DAYS = pd.date_range("2001-01-01", periods=3)
NUMBERS = pd.DataFrame({"a": [3, 1, 2], "b": [0.5, 0.0, 1.5]})


@pytest.fixture(params=["memory", "parquet"])
def read(request, tmp_path, monkeypatch):
    def through_parquet(frame, **options):
        frame.to_parquet(tmp_path / "a.parquet")
        return open_source(tmp_path / "a.parquet", **options)

    monkeypatch.setattr(table, "BLOCK_CELLS", 0)
    monkeypatch.setattr(table, "FEWEST_BLOCK_ROWS", 2)
    return open_source if request.param == "memory" else through_parquet


@pytest.mark.parametrize(
    ("column", "labels"),
    [
        (DAYS, DAYS),
        (DAYS.tz_localize("Asia/Tokyo"), DAYS.tz_localize("Asia/Tokyo")),
        (DAYS.date, DAYS),
        (["x", "y", "z"], ["x", "y", "z"]),
        (pd.array(["x", "y", "z"], "string"), ["x", "y", "z"]),
        (pd.Categorical(["x", "y", "z"]), ["x", "y", "z"]),
    ],
)
def test_a_date_or_text_first_column_labels_the_rows(read, column, labels):
    source = read(pd.DataFrame({"when": column}).join(NUMBERS))
    assert_array_equal(source, NUMBERS)
    assert (source.axes[0].name, list(source.axes[1].labels)) == ("when", ["a", "b"])
    assert_array_equal(source.axes[0].labels, labels)


@pytest.mark.parametrize("index", [DAYS, pd.Index([7, 5, 6]), pd.Index(list("xyz"), name="site")])
def test_an_index_is_kept(read, index):
    rows = read(NUMBERS.set_axis(index)).axes[0]
    assert (rows.name, list(pd.Index(rows.labels))) == (index.name, list(index))


def test_a_row_of_totals_is_not_a_sample(read):
    with pytest.warns(UserWarning, match=r"last row .* 'Total'"):
        assert_array_equal(read(NUMBERS.set_axis(["x", "y", "Total"])), NUMBERS[:2])


def test_nullable_and_mixed_dtypes(read):
    frame = pd.DataFrame(
        {
            "a": pd.array([1, None], "Int64"),
            "b": pd.array([None, True], "boolean"),
            "c": pd.array([0.5, 2], "double[pyarrow]"),
            "d": pd.Categorical([4, 5]),
            "e": ["6", "7.5"],
        }
    )
    assert_array_equal(read(frame), [[1, np.nan, 0.5, 4, 6], [np.nan, 1, 2, 5, 7.5]])
    assert_array_equal(read(pd.DataFrame({"a": [True, False], "b": [2, 3]})), [[1, 2], [0, 3]])


@pytest.mark.parametrize("column", ["a", "b"])
def test_text_among_numbers_is_named_by_column_and_row(read, column):
    with pytest.raises(InputError, match=f"Column '{column}' .* 'oops' in row 2"):
        read(NUMBERS.assign(**{column: ["1", "2", "oops"]}))


def test_a_frame_of_one_dtype_is_not_copied():
    values = np.random.default_rng(0).random((5, 3), np.float32)
    assert np.shares_memory(open_source(pd.DataFrame(values, copy=False)).read(), values)


def test_sparse_columns_stay_sparse_only_if_they_leave_out_zeros():
    values = np.array([[0, 2], [3, 0], [0, 0]])
    frame = pd.DataFrame.sparse.from_spmatrix(scipy.sparse.csr_array(values), columns=["a", "b"])
    source = open_source(frame.assign(date=DAYS))
    assert source.is_sparse
    assert_array_equal(source.read().toarray(), values)
    gaps = pd.DataFrame(
        {"a": pd.arrays.SparseArray([1, np.nan]), "b": pd.arrays.SparseArray([2, 0.0])}
    )
    assert_array_equal(open_source(gaps), [[1, 2], [np.nan, 0]])


@pytest.mark.parametrize("frame", [NUMBERS[:0], NUMBERS[[]]])
def test_an_empty_frame_is_refused(read, frame):
    with pytest.raises(InputError, match="is empty"):
        read(frame)


def test_a_folder_of_parts_is_read_in_order(tmp_path):
    folder = tmp_path / "a.parquet"
    folder.mkdir()
    (folder / "_SUCCESS").touch()
    for part in (10, 2, 1):
        pd.DataFrame({"a": [part], "b": [0.5]}).to_parquet(folder / f"part.{part}.parquet")
    assert list(open_source(folder)[:, 0]) == [1, 2, 10]
