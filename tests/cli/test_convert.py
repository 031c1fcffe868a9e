from click.testing import CliRunner

from palm_dist import datasets, open_source
from palm_dist.cli import main


def convert(*arguments):
    return CliRunner().invoke(main, ["convert", *map(str, arguments)])


def test_it_says_what_it_used_and_wrote(tmp_path):
    result = convert(
        datasets.FOLDER / "airport_delays.csv", "-o", tmp_path / "a.zarr", "--columns", "ORD,ATL"
    )
    assert result.exit_code == 0
    assert "Using 2 columns" in result.stderr and "Wrote 181 samples" in result.stderr
    assert list(open_source(tmp_path / "a.zarr").axes[1].labels) == ["ORD", "ATL"]


def test_the_output_is_checked_before_the_data_are_read(tmp_path):
    (tmp_path / "a.zarr").touch()
    result = convert(tmp_path / "absent.csv", "-o", tmp_path / "a.zarr")
    assert result.exit_code == 1
    assert "--overwrite" in result.stderr


def test_a_bad_cell_gives_one_line_and_leaves_nothing(tmp_path):
    (tmp_path / "a.csv").write_text("a,b\n1,2\n3,?\n4,5\n")
    result = convert(tmp_path / "a.csv", "-o", tmp_path / "a.zarr")
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert "'?' in row 3" in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["a.csv"]
