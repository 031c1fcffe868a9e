"""The tables of microbiology and genomics, long tables, and tables that hold no samples."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from palm_dist import InputError, convert, open_source

INPUTS = Path(__file__).parents[1] / "inputs"
COUNTS = pd.read_csv(INPUTS / "mothur.shared", sep="\t").iloc[:, 3:].to_numpy()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "tool", "first"),
    [
        ("otu_rows.tsv", "QIIME", "OTU_0"),
        ("otu_numeric_ids.tsv", "QIIME", 481220),
        ("featurecounts.txt", "featureCounts", "gene0"),
        ("htseq.tsv", "HTSeq", "gene0"),
        ("mothur.shared", "mothur", "Otu001"),
    ],
)
def test_each_tool_gives_the_same_counts(tmp_path, name, tool, first):
    source = open_source(INPUTS / name)
    assert_array_equal(source, COUNTS)
    assert tool in source.notes[0]
    assert (source.axes[0].labels[1][:2], source.axes[1].labels[0]) == ("S1", first)
    assert_array_equal(open_source(INPUTS / name, columns=[first]), COUNTS[:, :1])
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress((INPUTS / name).read_bytes()))
    convert(tmp_path / "a.txt.gz", tmp_path / "a.zarr")
    assert_array_equal(open_source(tmp_path / "a.zarr"), COUNTS)


def test_transpose_still_means_that_the_rows_are_variables():
    assert_array_equal(open_source(INPUTS / "otu_numeric_ids.tsv", transpose=True), COUNTS)
    assert_array_equal(open_source(INPUTS / "otu_rows.tsv", sample_axis=0), COUNTS.T)
    assert_array_equal(open_source(INPUTS / "mothur.shared", transpose=True), COUNTS.T)


def test_tables_that_were_sorted_or_had_their_names_lowered(tmp_path):
    pd.read_csv(INPUTS / "htseq.tsv", sep="\t", index_col=0).sort_index().to_csv(tmp_path / "a.csv")
    (tmp_path / "b.txt").write_text((INPUTS / "featurecounts.txt").read_text().lower())
    for name in ("a.csv", "b.txt"):
        assert_array_equal(open_source(tmp_path / name), COUNTS)


@pytest.mark.parametrize("name", ["ASV_{}", "Zotu{}", "ENSG0000000000{}.2", "ENSMUSG0000000000{}"])
@pytest.mark.parametrize("options", [{}, {"sep": "\t", "index_label": False}, {"index_label": "x"}])
def test_rows_named_as_taxa_or_genes_are_the_variables(tmp_path, name, options):
    names = [name.format(k) for k in range(4)]
    table = pd.DataFrame(COUNTS.T[:4], names).add_prefix("S")
    (tmp_path / "a.txt").write_text("A title\n\n" + table.to_csv(**options))
    source = open_source(tmp_path / "a.txt")
    assert_array_equal(source, COUNTS[:, :4])
    assert list(source.axes[1].labels) == names
    table.T.to_csv(tmp_path / "b.txt", **options)
    assert_array_equal(open_source(tmp_path / "b.txt"), COUNTS[:, :4])


def test_annotation_columns_follow_their_variables():
    source = open_source(INPUTS / "otu_rows.tsv", columns=["OTU_2"])
    assert list(source.annotations["taxon"]()["taxonomy"]) == ["k__Bacteria; p__P2"]


def test_metaphlan_gives_its_lowest_rank(tmp_path):
    source = open_source(INPUTS / "metaphlan.txt")
    assert list(source.axes[1].labels) == ["s__A1", "s__A2", "s__C1", "s__C2"]
    assert_allclose(source, 100 * COUNTS[:, :4] / COUNTS[:, :4].sum(1, keepdims=True), atol=1e-4)
    lines = (INPUTS / "metaphlan.txt").read_text().splitlines(True)
    (tmp_path / "a.txt").write_text("".join(line for line in lines if "s__" not in line))
    assert list(open_source(tmp_path / "a.txt").axes[1].labels) == ["g__A", "g__C"]


@pytest.mark.parametrize("more", ["0.05\tS0\t2\t5\t9\n", "A footnote\n"])
def test_mothur_gives_its_first_cutoff(tmp_path, more):
    (tmp_path / "a.tsv").write_text((INPUTS / "mothur.shared").read_text() + more)
    assert_array_equal(open_source(tmp_path / "a.tsv"), COUNTS)


def test_a_geo_series_with_a_long_preamble_and_characteristics(tmp_path):
    batches = "!Sample_characteristics_ch1" + '\t"batch: a"\t"batch: b"' * 15 + "\n"
    text = '!Series_summary\t"Words, words"\n' * 300 + batches
    (tmp_path / "a.txt").write_text(text + (INPUTS / "geo_series_matrix.txt").read_text())
    source = open_source(tmp_path / "a.txt", covariates="batch")
    assert_allclose(source, np.log2(COUNTS + 1), atol=1e-3)
    assert list(source.aligned["covariates"]["batch"]) == ["a", "b"] * 15


def test_row_numbers_from_r_may_be_in_any_order():
    source = open_source(INPUTS / "write_table_sorted.txt")
    assert_array_equal(source, COUNTS)
    assert list(source.axes[0].labels[:2]) == [29, 2]


def test_only_a_table_far_longer_than_wide_says_how_to_turn_it():
    frame = pd.DataFrame(COUNTS)
    assert "--transpose" in open_source(frame.iloc[:, :3]).notes[-1]
    assert "--transpose" not in open_source(frame).notes[-1]


def test_matrices_of_pairs_are_not_samples():
    with pytest.raises(InputError, match="a correlation matrix"):
        open_source(INPUTS / "correlations.csv")
    with pytest.raises(InputError, match="covariance"):
        open_source(pd.DataFrame(COUNTS, columns=list("abcdefgh")).cov())
    assert open_source(INPUTS / "correlations.csv", sample_axis=0).shape == (12, 12)


def test_a_long_table_names_the_option_that_pivots_it():
    with pytest.raises(InputError, match="--pivot day,hour,site "):
        open_source(INPUTS / "long.csv")
    source = open_source(INPUTS / "long.csv", pivot=["day", "hour", "site"])
    assert_array_equal(source, pd.read_csv(INPUTS / "long.csv").value.to_numpy().reshape(10, 4, 3))
    assert [str(axis.labels[1])[:10] for axis in source.axes] == ["2020-01-02", "1", "B"]


def test_pivoting_shuffled_rows_with_gaps_and_two_values():
    long = pd.read_csv(INPUTS / "long.csv", parse_dates=["day"]).eval("double = 2 * value")
    long = long.sample(100, random_state=0).reset_index(drop=True)
    keys = ["day", "site", "hour"]
    source = open_source(long, pivot=keys)
    expected = long.set_index(keys).to_xarray().to_dataarray().sel(site=source.axes[1].labels)
    assert_array_equal(source, expected.transpose(*keys, ...))
    assert "20 of the 120" in source.notes[-1]
    with pytest.raises(InputError, match=r"several rows for day 2020.*, site"):
        open_source(long, pivot=keys[:2], columns=["value"])


def written(tmp_path, table, **options):
    table.to_csv(tmp_path / "a.txt", **options)
    return tmp_path / "a.txt"


@pytest.mark.parametrize("separator", "\t,")
def test_lists_within_cells_do_not_choose_the_separator(tmp_path, separator):
    table = pd.read_csv(INPUTS / "featurecounts.txt", sep="\t", skiprows=1).iloc[:, :9]
    table[["Chr", "Start", "End"]] = ";".join(["1100"] * 20)
    assert_array_equal(
        open_source(written(tmp_path, table, sep=separator, index=False)), COUNTS[:3]
    )


def test_ranks_as_gtdb_writes_them(tmp_path):
    text = (INPUTS / "metaphlan.txt").read_text().replace("|", ";").replace("k__", "d__")
    (tmp_path / "a.txt").write_text(text)
    assert list(open_source(tmp_path / "a.txt").axes[1].labels) == [
        "s__A1",
        "s__A2",
        "s__C1",
        "s__C2",
    ]


def test_star_counts_without_their_unassigned_reads(tmp_path):
    rows = ["N_unmapped", "N_multimapping", "N_noFeature", "N_ambiguous", *"ABCD"]
    table = pd.DataFrame(COUNTS.T, rows).add_prefix("S")
    assert_array_equal(open_source(written(tmp_path, table)), COUNTS[:, 4:])


@pytest.mark.filterwarnings("error")
def test_facts_about_genes_are_not_samples(tmp_path):
    table = pd.DataFrame(COUNTS.T, [f"ENSG0000000000{k}" for k in range(8)]).add_prefix("S")
    facts = {"length": 900, "entrez_id": [7157, None] * 4, "gene_name": list("abcdefgh")}
    source = open_source(written(tmp_path, table.assign(**facts)))
    assert_array_equal(source, COUNTS)
    assert list(source.annotations["gene"]()) == list(facts)


@pytest.mark.parametrize(
    ("corner", "prefix", "options"),
    [("Gene", "mouse", {}), ("", "Sample_", {}), ("x", "GSM", {}), ("x", "S", {"transpose": True})],
)
def test_a_header_may_say_that_the_rows_are_the_variables(tmp_path, corner, prefix, options):
    table = pd.DataFrame(COUNTS.T, list("ABCDEFGH")).add_prefix(prefix)
    source = open_source(path := written(tmp_path, table, index_label=corner), **options)
    assert_array_equal(source, COUNTS)
    assert f"as the samples: '{prefix}0'" in source.notes[-2]
    assert "8 rows are the variables: 'A'" in source.notes[-1]
    assert_array_equal(open_source(path, sample_axis=0), COUNTS.T)


def test_the_genes_may_be_named_in_any_column(tmp_path):
    table = pd.DataFrame(COUNTS.T).add_prefix("mouse").assign(gene_symbol=list("ABCDEFGH"))
    assert_array_equal(open_source(written(tmp_path, table, index=False)), COUNTS)


def test_a_gene_that_repeats_describes_the_samples(tmp_path):
    table = pd.DataFrame(COUNTS, ["TP53", "MYC", "none"] * 10).add_prefix("x")
    assert_array_equal(open_source(written(tmp_path, table, index_label="gene")), COUNTS)


def test_a_qualtrics_export_is_named_by_its_first_row(tmp_path):
    table = pd.DataFrame(COUNTS).add_prefix("q").assign(Progress=range(30))
    table.columns = [list(table), [f"How is {q}?" for q in table], ['{"ImportId":"QID"}'] * 9]
    source = open_source(path := written(tmp_path, table, index=False))
    assert_array_equal(source, COUNTS)
    assert source.axes[1].labels[0] == "q0"
    assert open_source(path, columns=["q0", "Progress"]).shape == (30, 2)


def test_geo_channels_and_repeated_fields_keep_their_own_columns(tmp_path):
    rows = [("ch1", "tissue: liver"), ("ch2", "tissue: pool"), ("ch1", "tissue: left lobe")]
    text = "".join(f"!Sample_characteristics_{ch}" + f'\t"{cell}"' * 30 + "\n" for ch, cell in rows)
    (tmp_path / "a.txt").write_text(text + (INPUTS / "geo_series_matrix.txt").read_text())
    first = open_source(tmp_path / "a.txt").annotations["sample"]().iloc[0]
    assert list(first[["tissue", "tissue_ch2", "tissue (2)"]]) == ["liver", "pool", "left lobe"]


def test_geo_characteristics_are_typed(tmp_path):
    cells = [f'"age: {age}"' for age in ["NA", *range(29)]]
    text = "\t".join(["!Sample_characteristics_ch1", *cells]) + "\n"
    (tmp_path / "a.txt").write_text(text + (INPUTS / "geo_series_matrix.txt").read_text())
    ages = open_source(tmp_path / "a.txt").annotations["sample"]().age
    assert_array_equal(ages, [np.nan, *range(29)])
