import subprocess
import sys

import click
import numpy as np
import pytest
from click.testing import CliRunner

from palm_dist.cli.data import reads_data


@click.command()
@reads_data
def show(source):
    click.echo(f"{source.shape} {list(source.axes[-1].labels_or_positions().tolist())}")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], "(3, 3) ['a', 'b, c', 'd']"),
        (["--columns", 'd,"b, c"', "--columns", "a"], "(3, 3) ['d', 'b, c', 'a']"),
        (["--drop", "a, d"], "(3, 1) ['b, c']"),
        (["--transpose"], "(3, 3) [7, 8, 9]"),
        (["--row-labels", "none"], "(3, 4) ['id', 'a', 'b, c', 'd']"),
        (["--window", "2"], "(2, 2, 3) ['a', 'b, c', 'd']"),
    ],
)
def test_options_for_tables(tmp_path, options, expected):
    (tmp_path / "a.csv").write_text('id,a,"b, c",d\n7,1,2,3\n8,4,5,6\n9,0,1,0\n')
    result = CliRunner().invoke(show, [str(tmp_path / "a.csv"), *options])
    assert result.stdout.strip() == expected
    assert "Using" in result.stderr


@pytest.mark.parametrize(
    ("axis", "shape"), [(None, "(2, 3, 4)"), ("-1", "(4, 2, 3)"), ("none", "(1, 2, 3, 4)")]
)
def test_the_sample_axis_is_stated_only_if_guessed(tmp_path, axis, shape):
    np.save(tmp_path / "a.npy", np.ones((2, 3, 4)))
    result = CliRunner().invoke(
        show, [str(tmp_path / "a.npy"), *(["--sample-axis", axis] if axis else [])]
    )
    assert result.stdout.startswith(shape)
    assert ("--sample-axis" in result.stderr) == (axis is None)


def test_help_does_not_wait_for_the_numerical_stack():
    check = "import sys, palm_dist.cli; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
