"""The files of SPSS, Stata, SAS and R. Those in `inputs` were written by R, with haven."""

import gzip
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import rdata
from numpy.testing import assert_array_equal

from palm_dist import InputError, open_source

INPUTS = Path(__file__).parents[1] / "inputs"
MOODS = {1: "low", 2: "fair", 3: "high", 9: "refused"}
SURVEY = pd.DataFrame(
    {"id": [7, 5, 6, 8], "mood": [1, 2, 9, 3], "age": [30, 90, -2, 41], "site": [2, 1, 1, 2]}
)
LABELS = {"mood": MOODS, "age": {90: "90 or over"}, "site": {1: "Lyon", 2: "Graz"}}


def spss(path):
    missing = {"mood": [9], "age": [{"lo": -9, "hi": -1}]}
    pyreadstat.write_sav(
        SURVEY, path, "", {"mood": "Today"}, variable_value_labels=LABELS, missing_ranges=missing
    )


def stata(path):
    table = SURVEY.astype(object).assign(mood=[1, 2, "a", 3], age=[30, 90, "b", 41])
    pyreadstat.write_dta(
        table,
        path,
        column_labels={"mood": "Today"},
        variable_value_labels=LABELS,
        missing_user_values={"mood": ["a"], "age": ["b"]},
    )


@pytest.mark.parametrize(("name", "write"), [("a.sav", spss), ("a.dta", stata)])
def test_declared_gaps_and_value_labels(tmp_path, name, write):
    write(path := tmp_path / name)
    source = open_source(path, covariates="site")
    assert_array_equal(source, [[1, 30], [2, 90], [np.nan, np.nan], [3, 41]])
    assert list(source.aligned["covariates"].site) == ["Graz", "Lyon", "Lyon", "Graz"]
    mood = source.annotations["variable"]().loc["mood"]
    assert (mood.description, mood.value_labels) == ("Today", MOODS)
    assert write is stata or mood.missing_ranges == [(9, 9)]
    data = pd.DataFrame({"id": [8, 7, 5], "x": [1.5, 2, 0]})
    joined = open_source(data, covariates=["site", "age"], metadata=path).aligned["covariates"]
    assert joined.to_dict("list") == {"site": ["Graz", "Graz", "Lyon"], "age": [41, 30, 90]}
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match=f"Cannot read .*{name}"):
        open_source(path)


def test_sas_files_and_their_catalog(tmp_path, monkeypatch):
    path = tmp_path / "a.sas7bdat"
    path.write_bytes(gzip.decompress((INPUTS / "visits.sas7bdat.gz").read_bytes()))
    pyreadstat.write_xport(pyreadstat.read_sas7bdat(path)[0], tmp_path / "a.xpt")
    for source in map(open_source, (path, tmp_path / "a.xpt")):
        assert_array_equal(source, [[1, 2, 0], [np.nan, 5, np.nan], [3, np.nan, 1], [4, 1, 0]])
        assert_array_equal(source.axes[0].labels, pd.date_range("2021-03-01", periods=4))
    # Only SAS itself writes catalogs.
    frame, about = pyreadstat.read_sas7bdat(path)
    about.variable_to_label["a"], catalog = "MOOD", SimpleNamespace(value_labels={"MOOD": MOODS})
    monkeypatch.setattr(pyreadstat, "read_sas7bdat", lambda *_, **__: (frame, about))
    monkeypatch.setattr(pyreadstat, "read_sas7bcat", lambda *_, **__: (None, catalog))
    (tmp_path / "formats.sas7bcat").touch()
    assert open_source(path).annotations["variable"]().value_labels["a"] == MOODS


@pytest.mark.filterwarnings("error")
def test_a_tibble_with_dates_factors_and_labelled_values():
    source = open_source(INPUTS / "visits.rds", covariates=["site", "seen"])
    assert list(source.axes[1].labels) == ["score", "visits", "smokes", "pain", "mood"]
    assert_array_equal(source[2:], [[3, np.nan, np.nan, 2, np.nan], [4, 5, 1, np.nan, 3]])
    assert_array_equal(source.axes[0].labels, pd.date_range("2021-03-01", periods=4))
    assert source.levels == {"pain": ["none", "mild", "severe"]}
    assert source.annotations["variable"]().value_labels["mood"] == MOODS
    second = source.aligned["covariates"].iloc[1]
    assert (second.site, second.seen.isoformat()) == ("Zürich", "2021-03-01T11:00:00+01:00")


def test_a_workspace_offers_its_tables_and_not_its_functions():
    with pytest.raises(InputError, match=r"several variables: counts, people\."):
        open_source(INPUTS / "study.RData")
    source = open_source(INPUTS / "study.RData", variable="counts")
    assert_array_equal(source, [[1, 2, 3, 4], [5, 6, 7, 8], [9, 10, 11, np.nan]])
    assert (list(source.axes[0].labels), source.axes[1].name) == (["a", "b", "c"], "gene")


def test_an_r_file_without_a_table(tmp_path):
    rdata.write_rds(tmp_path / "a.rds", np.arange(3.0))
    with pytest.raises(InputError, match="no data frame or matrix"):
        open_source(tmp_path / "a.rds")
