import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_array_equal

from palm_dist import InputError, open_source, windows

shapes = hnp.array_shapes(min_dims=2, max_dims=4, max_side=5)
stores = st.sampled_from(
    [
        np.asarray,
        lambda x: da.from_array(x, 3),
        lambda x: zarr.create_array({}, data=x, chunks=(3,) * x.ndim),
    ]
)


def counting(shape):
    return np.arange(1.0, np.prod(shape) + 1).reshape(shape)


def indices(shape):
    rows = st.lists(st.integers(-shape[0], shape[0] - 1), max_size=4).map(
        lambda r: np.array(r, int)
    )
    return hnp.basic_indices(shape, allow_newaxis=True) | rows | hnp.arrays(bool, shape[:1])


def labelled():
    coordinates = {"site": ["a", "b"], "day": [10, 20, 30], "depth": [0.5, 1.5, 2.5, 3.5]}
    return xr.DataArray(counting((2, 3, 4)), coordinates, name="heat")


@given(shapes, stores, st.data())
def test_indexing_matches_numpy_for_any_sample_axis(shape, store, data):
    values = counting(shape)
    axis = data.draw(st.none() | st.integers(-len(shape), len(shape) - 1))
    expected = values[np.newaxis] if axis is None else np.moveaxis(values, axis, 0)
    source = open_source(store(values), sample_axis=axis)
    assert source.shape == expected.shape
    for index in [(), *data.draw(st.lists(indices(expected.shape), min_size=3, max_size=3))]:
        assert_array_equal(source[index], expected[index], strict=True)


@given(st.integers(1, 14), stores, st.integers(0, 1), st.data())
def test_windows_match_a_loop(steps, store, axis, data):
    series = counting((steps, 2))
    length, stride = data.draw(st.integers(1, steps)), data.draw(st.integers(1, 5))
    expected = np.array([series[s : s + length] for s in range(0, steps - length + 1, stride)])
    source = windows(
        open_source(store(np.moveaxis(series, 0, axis)), sample_axis=axis), length, stride
    )
    assert_array_equal(source, expected, strict=True)
    index = data.draw(indices(expected.shape))
    assert_array_equal(source[index], expected[index], strict=True)


def test_windows_share_memory_and_are_labelled_by_their_start():
    series = xr.DataArray(counting((6, 2)), {"day": np.arange(10, 16), "site": ["a", "b"]})
    source = windows(series, 3, 2)
    assert np.shares_memory(source.read(), series.values)
    assert list(source.axes[0].labels) == [10, 12]
    assert list(source.select(1, 2).axes[0].labels) == [12]


@pytest.mark.parametrize("series", [[1.0, 2, 3], xr.DataArray([1.0, 2, 3]), da.arange(1.0, 4)])
def test_windows_of_one_variable(series):
    assert_array_equal(windows(series, 2), [[1, 2], [2, 3]])


@pytest.mark.parametrize(("length", "stride"), [(0, 1), (2, 0), (2.5, 1), (7, 1)])
def test_impossible_windows_are_refused(length, stride):
    with pytest.raises(InputError, match="window"):
        windows(counting((6, 2)), length, stride)


def test_windows_need_time_to_run_forward():
    days = np.array(["2001-01-02", "2001-01-01"], "datetime64[ns]")
    with pytest.raises(InputError, match="back in time at 1"):
        windows(xr.DataArray([1.0, 2], {"day": days}), 2)


def test_sample_axis_by_name_keeps_the_labels():
    source = open_source(labelled(), sample_axis="day")
    assert [axis.name for axis in source.axes] == ["day", "site", "depth"]
    assert list(source.axes[1].labels) == ["a", "b"]
    with pytest.raises(InputError, match=r"no axis 'time'. Its axes are: site, day, depth"):
        open_source(labelled(), sample_axis="time")


def test_a_guessed_sample_axis_is_stated_once():
    source = open_source(open_source(labelled()))
    assert len(source.notes) == 1
    assert "3 entries along day" in source.notes[0]
    assert open_source(labelled(), sample_axis=0).notes == ()


def test_opening_computes_nothing():
    def fail(block):
        raise AssertionError("computed")

    lazy = da.ones((6, 4), chunks=2).map_blocks(fail, meta=np.empty((0, 0)))
    assert windows(open_source(lazy, columns=[3, 1]), 2).select(1, 3).shape == (2, 2, 2)


@given(stores, st.booleans(), st.lists(st.integers(0, 4), min_size=1, unique=True))
def test_columns_are_chosen_from_any_matrix(store, transpose, columns):
    values = counting((7, 5))
    source = open_source(
        store(values.T if transpose else values), transpose=transpose, columns=columns
    )
    assert_array_equal(source, values[:, columns])
    assert_array_equal(source[2:6], values[2:6, columns])
    assert_array_equal(open_source(source, columns=columns[-1:]), values[:, columns[-1:]])


@pytest.mark.parametrize("form", ["csr_matrix", "csr_array", "csc_array"])
def test_sparse_input_becomes_canonical_and_is_left_as_it_was(form):
    parts = [1.0, 2.0, 3.0, 4.0], [2, 0, 2, 1], [0, 3, 4, 4]
    matrix = getattr(scipy.sparse, form)(parts, shape=(3, 3))
    rows = open_source(matrix).read()
    assert (rows.format, rows.nnz, rows.has_canonical_format) == ("csr", 3, True)
    assert_array_equal(rows.toarray(), matrix.toarray())
    assert [list(matrix.data), list(matrix.indices), list(matrix.indptr)] == list(parts)


def test_sparse_input_is_transposed_and_cut_as_sparse():
    values = counting((3, 4))
    source = open_source(scipy.sparse.coo_array(values), transpose=True, columns=[2, 0])
    assert source.is_sparse and source.read().has_canonical_format
    assert_array_equal(np.asarray(source), values.T[:, [2, 0]])


def test_masked_values_are_missing():
    assert_array_equal(open_source(np.ma.masked_equal([[1, 9]], 9)), [[1, np.nan]])


def test_repeated_labels_are_made_distinct():
    data = xr.DataArray(np.ones((2, 4)), {"gene": ["a", "a", "a (2)", "a"]}, ("sample", "gene"))
    source = open_source(data)
    assert list(source.axes[1].labels) == ["a", "a (3)", "a (2)", "a (4)"]
    assert "repeat" in source.notes[-1]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (np.ones((2, 2), complex), {}, "Complex"),
        ([["a", "b"]], {}, "must hold numbers"),
        ([[1, 2], [3]], {}, "not an array of numbers"),
        (np.ones(3), {}, "Reshape"),
        (5.0, {}, "Reshape"),
        (np.ones((0, 3)), {}, "0 sample"),
        (np.ones((2, 2)), {"variable": "a"}, "does not apply"),
        (np.ones((2, 2)), {"decimal": ","}, "does not apply"),
        (np.ones((2, 2)), {"drop": [0, 1]}, "No column"),
        (np.ones((2, 2)), {"transpose": True, "sample_axis": 0}, "not both"),
        (np.ones((2, 2, 2)), {"transpose": True}, "3 axes"),
        (np.ones((2, 2, 2)), {"columns": [0]}, "no columns"),
    ],
)
def test_unusable_input_is_refused(data, options, message):
    with pytest.raises(InputError, match=message):
        open_source(data, **options)


def test_a_number_is_a_position_even_where_an_axis_bears_it_as_its_name():
    data = xr.DataArray(np.zeros((20, 4, 5)), dims=("s", "1", "0"))
    assert open_source(data, sample_axis=0).shape == (20, 4, 5)
    assert open_source(data, sample_axis="0").shape == (5, 20, 4)
