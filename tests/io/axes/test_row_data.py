"""Covariates reach the rows that they belong to, as what they are."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from palm_dist import InputError, open_source
from palm_dist.nuisance.covariates import Covariates

N = 40
RNG = np.random.default_rng(0)
AGE = pd.Series(20.5 + RNG.permutation(N), name="age")
FRAME = pd.DataFrame({"a": AGE, "b": RNG.normal(size=N)})  # `a` shows which row is which
IDS = [f"s{k}" for k in range(N)]
NAMED = FRAME.assign(id=IDS)
SHEET = pd.DataFrame({"id": IDS, "age": AGE, "sex": ["female", "male"] * (N // 2)})
SHUFFLED = FRAME.sample(frac=1, random_state=0)
LIBRARIES = {
    "polars": pl.from_pandas,
    "lazy polars": lambda frame: pl.from_pandas(frame).lazy(),
    "Arrow": pa.table,
    "dask": lambda frame: dd.from_pandas(frame, 3),
}


def assert_aligned(data, **reading):
    source = open_source(data, **reading)
    assert_array_equal(source.aligned["covariates"].iloc[:, 0], source[:, 0])
    return source


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "data",
    [
        SHUFFLED,
        FRAME[::-1],
        FRAME[FRAME.b > 0],
        FRAME.sample(frac=1, replace=True, random_state=0),
        NAMED.sample(frac=1, random_state=0),
        open_source(SHUFFLED),
        # Labels that are no index must not be looked up in one.
        FRAME.assign(id=RNG.permutation(N)),
        FRAME.assign(id=np.arange(N) // 4),
    ],
)
def test_a_series_follows_the_index_of_the_rows(data):
    assert_aligned(data, covariates=AGE)
    assert_aligned(data, covariates={"age": AGE})


@pytest.mark.filterwarnings("error")
def test_values_that_share_no_index_go_by_position():
    for values in (SHUFFLED.a.to_numpy(), pl.Series(SHUFFLED.a), xr.DataArray(SHUFFLED.a.values)):
        assert_aligned(SHUFFLED, covariates=values)
    assert_aligned(FRAME[20:], covariates=AGE[20:].reset_index(drop=True))
    assert_aligned(NAMED[20:].reset_index(drop=True), covariates=AGE[20:])
    with pytest.raises(InputError, match="40 rows, but X has 20"):
        open_source(FRAME[20:].reset_index(drop=True), covariates=AGE)


def test_a_match_in_doubt_is_announced():
    with pytest.warns(UserWarning, match="shuffled.*by position"):
        assert_aligned(SHUFFLED.to_numpy(), covariates=SHUFFLED.a)
    with pytest.warns(UserWarning, match="same numbers as 'id'"):
        assert_aligned(SHUFFLED.rename_axis("id"), covariates=AGE)


@pytest.mark.parametrize("library", LIBRARIES)
def test_the_frames_of_other_libraries_keep_their_names(library):
    other = LIBRARIES[library]
    source = assert_aligned(other(NAMED), covariates="age", metadata=other(SHEET[::-1]))
    assert_array_equal(source, FRAME)
    assert (list(source.axes[0].labels), list(source.axes[1].labels)) == (IDS, ["a", "b"])
    source = assert_aligned(FRAME, covariates=other(SHEET[["age", "sex"]]))
    assert list(source.aligned["covariates"]) == ["age", "sex"]


def test_the_series_of_other_libraries_keep_their_names():
    for data, age in ((FRAME, pl.from_pandas(AGE)), (SHUFFLED, dd.from_pandas(AGE, 3))):
        assert list(assert_aligned(data, covariates=age).aligned["covariates"]) == ["age"]


@pytest.fixture
def from_file(tmp_path):
    def from_file(name, cells, **options):
        sheet = SHEET.astype(object).set_index("id")
        for sample, cell in cells.items():
            sheet.loc[sample, name] = cell
        sheet[::-1].to_csv(tmp_path / "sheet.csv", **options)
        return open_source(NAMED, covariates=name, metadata=tmp_path / "sheet.csv")

    return from_file


@pytest.mark.parametrize(("sample", "cell"), [("s11", "unknown"), ("s39", "about 69.4")])
def test_a_word_among_numbers_is_named(from_file, sample, cell):
    with pytest.raises(InputError, match=f"'age' holds '{cell}' for the sample .*'{sample}'"):
        from_file("age", {sample: cell})


def test_a_few_codes_may_have_words_among_them(from_file):
    stages = ["1", "2", "3", "3b"] * 10
    source = from_file("stage", dict(zip(IDS, stages, strict=True)))
    assert list(source.aligned["covariates"].stage) == stages


@pytest.mark.parametrize("slip", ["FEMALE", "female.", "\uff46emale"])
def test_typing_makes_no_level_unless_nothing_else_does(from_file, slip):
    with pytest.warns(UserWarning, match=f"'{slip}' is read as 'female'"):
        assert_array_equal(from_file("sex", {"s0": slip}).aligned["covariates"].sex, SHEET.sex)
    genotypes = np.array(["AA", "Aa", "aa", "Aa"] * 10)
    assert_array_equal(
        open_source(FRAME, covariates=genotypes).aligned["covariates"]["#0"], genotypes
    )


def test_dates_with_the_day_first(from_file):
    days = pd.Timestamp("2021-01-01") + pd.to_timedelta(RNG.permutation(300)[:N], "D")
    iso, day_first = (
        Covariates.of(from_file("seen", dict(zip(IDS, days.strftime(form), strict=True)))).terms
        for form in ("%Y-%m-%d", "%d/%m/%Y")
    )
    assert iso == day_first and iso[0].kind == "date"


def test_messages_about_metadata_offer_what_helps(from_file):
    with pytest.raises(InputError, match=r"not UTF-8.*for metadata change the file itself"):
        from_file("sex", {}, encoding="utf-16")
    with pytest.raises(InputError, match="Did you mean 'AGE'"):
        open_source(NAMED, covariates="age", metadata=SHEET.rename(columns=str.upper))
