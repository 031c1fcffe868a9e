"""Which columns are variables, and text that is data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from palm_dist import InputError, convert, open_source, windows
from palm_dist.io.options import ReadOptions
from palm_dist.io.readers import opened

COUNTS = np.random.default_rng(0).poisson(3, (300, 4))


@pytest.fixture(params=["memory", "a.csv", "a.parquet"])
def stored(request, tmp_path):
    def stored(frame):
        if request.param == "memory":
            return frame
        path = tmp_path / request.param
        (frame.to_csv if path.suffix == ".csv" else frame.to_parquet)(path, index=False)
        return path

    return stored


def names(source):
    return list(source.axes[1].labels)


@pytest.mark.parametrize("boise", ["Boise ID", "Boise_ID", "boise_id", "COVID", "Acid"])
def test_only_a_whole_name_marks_an_identifier(stored, boise):
    frame = pd.DataFrame(COUNTS, columns=["Austin TX", boise, "Denver CO", "Reno NV"])
    assert names(open_source(stored(frame))) == list(frame)
    keyed = frame.assign(**{"Patient ID": 7, "visit_id": range(300), "Year": 2001})
    assert names(open_source(stored(keyed))) == list(frame)


def test_a_frame_keeps_rising_columns_and_totals():
    frame = pd.DataFrame({"dose": range(20), "b": 2}).eval("Total = dose + b")
    assert names(open_source(frame)) == ["dose", "b", "Total"]


@pytest.mark.parametrize("years", [[2003, 2002, 2001, 2000], [2000, 2003, 2001, 2007]])
def test_a_column_of_years_out_of_order_gives_no_windows(stored, years):
    with pytest.raises(InputError, match="back in time"):
        windows(stored(pd.DataFrame({"year": years, "a": [3, 1, 4, 1]})), 2)


def test_two_levels_become_codes_even_if_the_top_rows_show_one(stored):
    frame = pd.DataFrame({"sex": ["m"] * 250 + ["f"] * 50, "a": COUNTS[:, 0]})
    frame["smokes"] = ["Yes", "no", None, "yes ", "no"] * 60
    source = open_source(stored(frame))
    assert source.levels == {"sex": ["f", "m"], "smokes": ["no", "Yes"]}
    assert_array_equal(source, np.c_[frame.sex == "m", frame.a, [1, 0, np.nan, 1, 0] * 60])


@pytest.mark.parametrize(
    "levels", [["a"] * 150 + ["b"] * 149 + ["c"], ["none", "mild", "bad"] * 100]
)
def test_more_levels_are_offered_as_a_covariate(stored, levels):
    data = stored(pd.DataFrame({"a": COUNTS[:, 0], "group": levels}))
    with pytest.warns(UserWarning, match="'group'.*--covariates"):
        assert names(open_source(data)) == ["a"]
    assert list(open_source(data, covariates="group").aligned["covariates"].group) == levels


def test_an_ordered_categorical_keeps_its_order(tmp_path):
    levels = ["none", "1-2", "rare", "many"]
    frame = pd.DataFrame({"pain": pd.Categorical(["many", None, "none", "1-2"], levels, True)})
    frame.to_parquet(tmp_path / "a.parquet")
    convert(frame, tmp_path / "a.zarr")
    for data in (frame, tmp_path / "a.parquet", tmp_path / "a.zarr"):
        source = open_source(data)
        assert (source.levels, names(source)) == ({"pain": levels}, ["pain"])
        assert_array_equal(source[:, 0], [3, np.nan, 0, 1])


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("top", ["", "Sample sheet\n\n", "# made, by, hand\n"])
@pytest.mark.parametrize(
    "last", [["x", "y", "x"], ["x", "2", "y"], ["", "y", ""], ["1,5", "2", "3"]]
)
def test_a_table_of_text_gets_its_separator_and_header(tmp_path, separator, top, last):
    sheet = {"id": ["s1", "s2", "s3"], "batch": ["run 1", "run 2", "run 1"], "site": last}
    (tmp_path / "a.txt").write_text(top + pd.DataFrame(sheet).to_csv(sep=separator, index=False))
    with opened(tmp_path / "a.txt", ReadOptions(), None) as table:
        assert table.head.to_dict("list") == sheet


@pytest.mark.parametrize("ages", [("3", "4"), ("x", "y")])
def test_a_qiime_sample_sheet(tmp_path, ages):
    text = "#SampleID\tsite\tage\n#q2:types\tcategorical\tnumeric\ns1\tgut\t{}\ns2\tskin\t{}\n"
    (tmp_path / "a.tsv").write_text(text.format(*ages))
    with opened(tmp_path / "a.tsv", ReadOptions(), None) as table:
        assert (list(table.head), len(table.head)) == (["#SampleID", "site", "age"], 2)


@pytest.mark.parametrize("header", ["q1;q2\n", "1;2\n", ""])
def test_a_survey_of_yes_and_no(tmp_path, header):
    (tmp_path / "a.csv").write_text(header + "yes;no\nno;no\nyes;yes\nno;\n")
    assert_array_equal(open_source(tmp_path / "a.csv"), [[1, 0], [0, 0], [1, 1], [0, np.nan]])


def test_a_parquet_folder_has_its_partitions_and_not_its_drafts(tmp_path):
    frame = pd.DataFrame({"a": [5, 3, 4], "dose": [1, 1, 20], "arm": ["a b", "c", "c"]})
    frame.to_parquet(folder := tmp_path / "a.parquet", partition_cols=["dose", "arm"])
    (folder / "_temporary/0").mkdir(parents=True)
    frame[["a"]].to_parquet(folder / "_temporary/0/part-0.parquet")
    source = open_source(folder)
    assert (names(source), source.levels) == (list(frame), {"arm": ["a b", "c"]})
    assert_array_equal(source, [[5, 1, 0], [3, 1, 1], [4, 20, 1]])


@pytest.mark.parametrize("odd", ["-9999", "10 minutes is too long"])
def test_a_number_among_words_does_not_make_a_variable(stored, odd):
    frame = pd.DataFrame({"a": COUNTS[:, 0], "hand": [odd] + ["L", "R", "both"] * 99 + [odd] * 2})
    with pytest.warns(UserWarning, match="hold text: 'hand'"):
        assert names(open_source(stored(frame))) == ["a"]


def test_one_word_in_most_cells_does_not_hide_a_variable(stored):
    frame = pd.DataFrame({"a": COUNTS[:30, 0], "lead": ["1.5", "2", "0.7"] + ["<LOD"] * 27})
    with pytest.raises(InputError, match=r"'lead' .* '<LOD'"):
        open_source(stored(frame))
