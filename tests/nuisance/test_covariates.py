"""Covariates: found by value or by name, joined by label, expanded in the tasks."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from palm_dist import InputError, open_source, windows
from palm_dist.engine import slabs
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner
from palm_dist.nuisance.covariates import Covariates

N = 60
COUNTS = np.random.default_rng(0).poisson(4.0, (N, 3))
IDS = [f"s{i}" for i in range(N)]
SHEET = pd.DataFrame({"batch": np.tile(["a", "b", "c"], N // 3), "age": np.linspace(20, 70.5, N)})
TABLE = pd.DataFrame(COUNTS, columns=["x", "y", "z"]).join(SHEET).set_axis(IDS)


def design_of(table):
    source = open_source(np.zeros((len(table), 2)), covariates=table)
    return np.asarray(Covariates.of(source).attach(source).aligned["design"])


def is_spanned(design, column):
    basis = np.column_stack([np.ones(len(design)), design])
    return np.allclose(basis @ np.linalg.lstsq(basis, column)[0], column, atol=1e-6)


def holders(folder):
    TABLE.to_csv(folder / "t.csv", index_label="id")
    TABLE.to_csv(folder / "semicolons.csv", sep=";", decimal=",")
    TABLE.to_parquet(folder / "t.parquet")
    cells = anndata.AnnData(sp.csr_matrix(COUNTS), obs=SHEET.set_axis(IDS))
    cells.write_h5ad(folder / "t.h5ad")
    coordinates = {name: ("row", column.to_numpy()) for name, column in SHEET.items()}
    array = xr.DataArray(COUNTS, coordinates, ("row", "gene"), name="counts")
    array.to_netcdf(folder / "t.nc")
    array.to_zarr(folder / "t.zarr", consolidated=False)
    return [TABLE, cells, array, *sorted(folder.iterdir())]


def test_names_are_found_in_every_kind_of_data_and_are_no_variables(tmp_path):
    for data in holders(tmp_path):
        source = open_source(data, covariates="batch", exposure="age")
        np.testing.assert_array_equal(source, COUNTS, str(data))
        assert list(source.aligned["covariates"]["batch"]) == list(SHEET["batch"])
        np.testing.assert_allclose(source.aligned["exposure"], SHEET["age"])


def test_a_variable_of_a_matrix_can_be_named():
    matrix = xr.DataArray(COUNTS + 1, {"gene": ["x", "y", "z"]}, ("row", "gene"))
    source = open_source(matrix, exposure="y")
    np.testing.assert_array_equal(source, COUNTS[:, [0, 2]] + 1)
    np.testing.assert_array_equal(source.aligned["exposure"], COUNTS[:, 1] + 1)


@pytest.mark.parametrize("ids", [IDS, [f"{i:03}" for i in range(N)], list(range(100, 100 + N))])
def test_a_second_file_is_joined_by_label_and_never_by_position(tmp_path, ids):
    TABLE[["x", "y", "z"]].set_axis(ids).to_csv(tmp_path / "counts.csv", index_label="id")
    sheet = SHEET.assign(sample=ids).sample(frac=1, random_state=0)
    sheet[["sample", "batch", "age"]].to_csv(tmp_path / "sheet.csv", index=False)
    reading = {"covariates": ["batch", "age"], "metadata": tmp_path / "sheet.csv"}
    found = open_source(tmp_path / "counts.csv", **reading).aligned["covariates"]
    pd.testing.assert_frame_equal(found, SHEET, check_dtype=False)
    with pytest.raises(InputError, match="no labels to look up"):
        open_source(COUNTS, **reading)
    sheet[sheet["sample"] != ids[7]].to_csv(tmp_path / "sheet.csv", index=False)
    with pytest.raises(InputError, match=f"no row for 1 sample.*{ids[7]}"):
        open_source(tmp_path / "counts.csv", **reading)


def test_two_columns_that_could_be_the_labels_are_not_chosen_between():
    sheet = SHEET.assign(sample=IDS, partner=IDS[::-1])
    with pytest.raises(InputError, match="Both 'sample' and 'partner'"):
        open_source(TABLE[["x", "y"]], covariates="age", metadata=sheet)


def test_labelled_values_follow_their_labels():
    source = open_source(TABLE[["x", "y"]], covariates=TABLE["age"].iloc[::-1])
    np.testing.assert_array_equal(source.aligned["covariates"]["age"], SHEET["age"])


@pytest.mark.parametrize(
    ("reading", "message"),
    [
        ({"covariates": "bach"}, "no column 'bach'"),
        ({"covariates": np.ones(N - 1)}, "59 rows, but X has 60"),
        ({"covariates": np.where(np.arange(N) == 4, np.nan, 1.0)}, r"missing.*row 4 \('s4'\)"),
        ({"exposure": np.arange(N) - 1.0}, "exposure must be"),
        ({"covariates": list(SHEET["batch"])}, "read as names"),
        ({"metadata": SHEET}, "no covariate or exposure is named"),
    ],
)
def test_mistakes_are_named(reading, message):
    with pytest.raises(InputError, match=message):
        open_source(TABLE[["x", "y", "z"]], **reading)


@given(st.integers(12, 300), st.integers(1, 5), st.integers(0, 99))
def test_the_design_is_white_and_spans_each_effect(n, levels, seed):
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"site": random.integers(levels, size=n).astype(str)})
    table["dose"] = 1e9 + 1e3 * random.standard_normal(n)
    table["twin"] = table["site"] == "0"
    design = design_of(table)
    assert design.shape[1] == table["site"].nunique()
    np.testing.assert_allclose(design.mean(axis=0), 0, atol=1e-9)
    np.testing.assert_allclose(design.T @ design / n, np.eye(design.shape[1]), atol=1e-8)
    assert is_spanned(design, table["dose"] - 1e9)
    assert all(is_spanned(design, table["site"] == level) for level in table["site"].unique())


def test_numbered_batches_each_get_their_own_effect():
    batch = np.tile([1, 2, 7], 20)
    assert is_spanned(design_of(pd.DataFrame({"batch": batch})), batch == 2)


def test_dates_give_a_trend_the_weekdays_and_the_seasons():
    dates = pd.date_range("2001-01-01", periods=800)
    design = design_of(pd.DataFrame({"date": dates}))
    days = np.arange(800)
    for effect in (days, dates.dayofweek == 5, np.sin(2 * np.pi * days / 365.2425 + 1)):
        assert is_spanned(design, effect)


def test_new_rows_get_the_training_map_even_from_a_store():
    known = Covariates.of(open_source(COUNTS, covariates=SHEET))
    known = Covariates.from_dataset(known.to_dataset())
    np.testing.assert_allclose(known.design(SHEET.iloc[4:6, ::-1]), design_of(SHEET)[4:6])
    with pytest.raises(InputError, match="'batch' holds 'd', which the model has not seen"):
        known.design(SHEET.assign(batch="d"))
    with pytest.raises(InputError, match=r"too many effects.*'id' alone has 59"):
        design_of(pd.DataFrame({"id": IDS}))


def test_each_slab_gets_its_own_rows_and_windows(tmp_path, monkeypatch):
    monkeypatch.setattr(slabs, "SMALLEST_SLAB", 64)
    series = xr.DataArray(np.arange(N * 2.0).reshape(N, 2), dims=("step", "site"), name="x")
    series.chunk(step=7).to_zarr(tmp_path / "x.zarr", consolidated=False)
    for data in (series, series.chunk(step=9), tmp_path / "x.zarr"):
        source = windows(data, 4, 3).aligning(first=series.values[:, 0])
        with Runner() as runner:
            parts = Passes(source, runner).map("read", lambda slab: slab)
        assert len(parts) > 1
        for slab in parts:
            np.testing.assert_array_equal(slab.aligned["first"], slab.values[..., 0])
