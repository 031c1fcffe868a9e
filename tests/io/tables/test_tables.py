"""Text files and workbooks, as people save them."""

import gzip
import sys

import fsspec
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from palm_dist import InputError, datasets, open_source
from palm_dist.io.tables import table

CLEAN = "date,Zürich,b,c\n2001-01-01,1.5,3,-1200\n2001-01-02,0.25,4,7\n2001-01-03,2,0,8\n"
VALUES = [[1.5, 3, -1200], [0.25, 4, 7], [2, 0, 8]]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
FORMS = {
    "clean": CLEAN,
    "semicolons and decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1200", "1.200"),
    "thousands spaces": EUROPEAN.replace("1200", "1\u202f200"),
    "thousands commas": CLEAN.replace("-1200", '"-1,200"'),
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"').replace("0.25", '"0,25"'),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned with spaces": "# " + CLEAN.replace(",", "   "),
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,,\n \n"),
    "title": "Delays, 2001\n\n" + CLEAN,
    "padded title": "Delays,,,\nYear,2001,,\n,,,\n" + CLEAN,
    "comments": "# made, by, hand\n" + CLEAN,
    "separator line": "sep=;\n" + EUROPEAN,
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "spaces": CLEAN.replace(",", " , "),
    "decomposed accent": CLEAN.replace("ü", "u\u0308"),
    "counts with a point": CLEAN.replace(",3,", ",3.0,"),
    "minus sign": CLEAN.replace("-1200", "−1200"),
    "total and footnote": CLEAN + "Total,3.75,7,-1185\n\nSource: a survey\n",
    "row names from R": CLEAN.removeprefix("date,"),
    "index from pandas": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.split())),
    "dates last": "".join(
        f"{line[line.index(',') + 1 :]},{line.split(',')[0]}\n" for line in CLEAN.split()
    ),
}


@pytest.fixture
def read(tmp_path):
    def read(text, name="data [1].csv", **options):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return open_source(tmp_path / name, **options)

    return read


@pytest.fixture(params=[2, 256])
def any_block_size(request, monkeypatch):
    monkeypatch.setattr(table, "BLOCK_CELLS", 0)
    monkeypatch.setattr(table, "FEWEST_BLOCK_ROWS", request.param)


def names(source):
    return list(source.axes[1].labels)


def assert_clean(source):
    assert_array_equal(source.read(), np.array(VALUES), strict=True)
    assert names(source) == ["Zürich", "b", "c"]
    assert_array_equal(source.axes[0].labels, pd.date_range("2001-01-01", periods=3))


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_result(read, any_block_size, form):
    assert_clean(read(FORMS[form]))


def test_compressed_and_remote_files(read, tmp_path):
    assert_clean(read(gzip.compress(CLEAN.encode()), "DATA.CSV.GZ"))
    fsspec.filesystem("memory").pipe(f"{tmp_path}/a.csv", CLEAN.encode())
    assert_clean(open_source(f"memory://{tmp_path}/a.csv"))
    with pytest.raises(InputError, match=r"Cannot read .*cut\.csv\.gz"):
        read(gzip.compress(CLEAN.encode())[:-12], "cut.csv.gz")


@pytest.mark.parametrize(
    ("text", "message", "remedy"),
    [
        (CLEAN.encode("cp1252"), "not UTF-8", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), "not UTF-8", {"encoding": "utf-16"}),
        (CLEAN.replace("c\n", "c\n,min,min,min\n"), "Rows 1 and 2", {"header_row": 1}),
        (CLEAN.replace("c\n", "c\n,x,y,z\n,s,s,s\n"), "Rows 1, 2 and 3", {"header_row": 1}),
        (
            "id,site,age\ns1,a,about 6\ns2,b,7\ns3,a,9\ns4,b,8\n",
            "'age' .* 'about 6' in row 2",
            None,
        ),
        (CLEAN.replace("date,Zürich,b,c", "when,101,205,7"), "header or data", None),
        (CLEAN.replace(",4,", ",4 min,"), "'b' .* '4 min' in row 3", None),
        (CLEAN.replace(",4,", ",4,5,"), "Row 3 .* no name above", None),
        (CLEAN.replace(",4,", ",4,5,6,7,"), "Row 3", None),
        ("a,b\n1,2\n#DIV/0!,4\n5,6\n", "'a' .* '#DIV/0!' in row 3", None),
        ("a,b\n$1,2\n$3,4\n", r"'a' .* '\$1' in row 2", None),
        ("a\n1,5\n3,25\n2,5\n", "Row 2", None),
        ("a,b\n12kg,2\n3kg,4\n", "'a' .* '12kg' in row 2", None),
        ("7157,4609\n0.1,0.2\n0.4,0.5\n", "header or data", None),
        ("7157,4609\n" + "12,0\n" * 9, "header or data", None),
        ("0,1\n0,1\n1,1\n", "header or data", None),
        ("a,b\n", "no row of numbers", None),
        ("", "is empty", None),
    ],
)
def test_what_cannot_be_read_is_named(read, text, message, remedy):
    with pytest.raises(InputError, match=message):
        read(text)
    if remedy:
        assert_clean(read(text, **remedy))


@pytest.mark.parametrize(
    ("text", "point", "comma"),
    [("a;b\n1.234;5\n7;6\n", 1.234, 1234), ('a,b\n"1,234",5\n7,6\n', 1234, 1.234)],
)
def test_an_ambiguous_mark_is_never_guessed(read, text, point, comma):
    with pytest.raises(InputError, match=r"in row 2.*--decimal"):
        read(text)
    assert read(text, decimal=".")[0, 0] == point
    assert read(text, decimal=",")[0, 0] == comma


def test_faults_far_down_a_file_are_placed_exactly(read, any_block_size):
    top = "Title\n\na,b\n" + "1,2\n3,1\n" * 128
    with pytest.raises(InputError, match="'x' in row 260"):
        read(top + "1,x\n1,2\n")
    with pytest.raises(InputError, match="Row 260"):
        read(top + "1,2,3,4\n1,2\n")
    assert read(top + "1.5,2\n")[-1, 0] == 1.5


@pytest.mark.parametrize("gaps", [",,", "NA,NA,NA", "1,,", ",,n/a", ".,.a,#NULL!"])
@pytest.mark.parametrize("label", ["2001-01-01", "first"])
def test_gaps_in_the_first_row_do_not_lose_it(read, gaps, label):
    source = read(CLEAN.replace("2001-01-01,1.5,3,-1200", f"{label},{gaps}"))
    assert names(source) == ["Zürich", "b", "c"]
    assert source.shape == (3, 3)
    assert np.isnan(source[0, 1:]).all()


@pytest.mark.parametrize(
    ("name", "cells", "labels"),
    [
        ("id", ["007", "NA", "3"], ["007", "NA", "3"]),
        ("patient_id", [31, 7, 7], [31, 7, 7]),
        ("Sample No.", [31, 7, 9], [31, 7, 9]),
        ("year", [1999, 1999, 2000], [1999, 1999, 2000]),
        (
            "day",
            ["01/02/2001", "02/02/2001", "03/02/2001"],
            ["01/02/2001", "02/02/2001", "03/02/2001"],
        ),
        ("time", [3, 0, 1], None),
        ("reaction time", [310, 420, 515], None),
        ("TRAFFIC DR #", [55, 61, 70], None),
        ("ID", [0.5, 0.1, 0.3], None),
    ],
)
def test_only_dates_and_ids_label_the_rows(read, name, cells, labels):
    source = read(f"{name},a,b\n" + "".join(f"{cell},5,2\n" for cell in cells))
    assert names(source) == (["a", "b"] if labels else [name, "a", "b"])
    assert labels is None or list(source.axes[0].labels) == labels


def test_an_unnamed_id_is_announced_and_can_be_kept(read):
    text = "when,a\n" + "".join(f"{20010100 + day},{day % 3}\n" for day in range(1, 20))
    with pytest.warns(UserWarning, match="'when', rises"):
        assert names(read(text)) == ["a"]
    assert (
        names(read(text, row_labels=False))
        == names(read(text, columns=["when", "a"]))
        == ["when", "a"]
    )


def test_remarks_and_totals_are_left_out_aloud(read):
    with pytest.warns(UserWarning, match="Left out") as warned:
        source = read("a,b,note,Total\n1,2,ok,3\n5,1,,6\n2,2,ok,4\n")
    assert (names(source), len(warned)) == (["a", "b"], 2)
    assert names(read("a,b,total\n1,2,0\n5,1,1\n")) == ["a", "b", "total"]


@pytest.mark.parametrize("scale", [1, 1e-12])
def test_an_unlabelled_total_is_not_a_sample(read, scale):
    values = np.arange(16).reshape(8, 2) % 5 * scale
    text = "a,b\n" + "".join(f"{a},{b}\n" for a, b in values)
    assert len(read(text)) == len(read(text + "{},{}\n".format(*values.sum(axis=0)))) == 8


@pytest.mark.parametrize("header", ["400 nm,410 nm,420 nm", "1,x,y", "true,false,null"])
def test_headers_that_resemble_numbers(read, header):
    assert names(read(f"{header}\n5,2,9\n4,1,3\n")) == header.split(",")


def test_headers_of_numbers_and_no_header(read):
    assert names(read("0,1,2\n1.5,2,9\n4,1,3\n")) == ["0", "1", "2"]
    assert names(read("country,1990,1995,2000\nPeru,1,2,9\nChad,4,1,3\n")) == [
        "1990",
        "1995",
        "2000",
    ]
    bare = read("1.5 2 9\n4 1 3\n", "a.txt")
    assert_array_equal(bare, [[1.5, 2, 9], [4, 1, 3]])
    assert "no header" in bare.notes[0]
    assert read("s1,5,2\ns2,4,1\n").shape == (2, 2)
    assert names(read("410,532,9\n4,1,3\n", header_row=1)) == ["410", "532", "9"]


def test_columns_are_chosen_and_reported(read):
    source = read(CLEAN, columns=["c", "Zürich"])
    assert_array_equal(source, np.array(VALUES)[:, [2, 0]])
    assert "2 columns" in source.notes[0] and "'c', 'Zürich'" in source.notes[0]
    assert "'date'" in source.notes[1]
    assert names(read(CLEAN, drop="b")) == ["Zürich", "c"]
    assert list(read(CLEAN, row_labels="b", drop="date").axes[0].labels) == [3, 4, 0]
    with pytest.raises(InputError, match=r"no column 'Zurich'. Did you mean 'Zürich'"):
        read(CLEAN, columns=["Zurich"])


def test_transposing_makes_the_rows_variables(read):
    text = "gene,length,s1,s2\nTP53,900,1,2\nNA,800,3,4\nMYC,700,5,6\n"
    source = read(text, transpose=True, drop=["length", "TP53"])
    assert_array_equal(source, [[3, 5], [4, 6]])
    assert (list(source.axes[0].labels), names(source)) == (["s1", "s2"], ["NA", "MYC"])
    assert names(read(text, transpose=True, columns=["MYC"])) == ["MYC"]


@given(
    st.integers(2, 6),
    st.integers(2, 5),
    st.sampled_from([",.", ";,", "\t.", "\t,", "|."]),
    st.booleans(),
    st.integers(0, 99),
)
def test_any_table_that_pandas_writes_is_read_back(rows, columns, marks, index, seed):
    values = np.random.default_rng(seed).integers(-4000, 4000, (rows, columns)) / 4
    frame = pd.DataFrame(values, columns=[f"x, {k}; y" for k in range(columns)])
    frame.to_csv("memory://any.csv", sep=marks[0], decimal=marks[1], index=index)
    source = open_source("memory://any.csv")
    assert_array_equal(source, values)
    assert names(source) == list(frame)


def test_real_tables_match_pandas(shared_data):
    for name in ("crime_lapd.csv", "brca_raw.csv.gz"):
        assert_array_equal(open_source(shared_data / name), pd.read_csv(shared_data / name))
    assert_array_equal(
        open_source(datasets.FOLDER / "airport_delays.csv"), datasets.airport_delays()
    )


def test_a_workbook_with_notes_and_a_title(tmp_path, any_block_size):
    frame = pd.DataFrame(
        VALUES, pd.date_range("2001-01-01", periods=3, name="date"), ["Zürich", "b", "c"]
    )
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame(["Made in", 2001]).to_excel(book, sheet_name="About", index=False)
        frame.astype({"b": str}).to_excel(book, sheet_name="Data", startrow=3, startcol=1)
        book.sheets["Data"]["A1"] = "Delays"
    assert_clean(open_source(path))
    with pd.ExcelWriter(path, mode="a") as book:
        (frame * 2).to_excel(book, sheet_name="Double")
    with pytest.raises(InputError, match="Data, Double"):
        open_source(path)
    assert_array_equal(open_source(path, variable="Double"), frame * 2)


def test_a_missing_reader_names_its_extra(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(InputError, match=r"pip install 'palm-dist\[excel\]'"):
        read("", "book.xlsx")
