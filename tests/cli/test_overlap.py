"""No command writes over what it reads."""

import re
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from palm_dist import InputError
from palm_dist.cli import main
from palm_dist.cli.overlap import is_output
from palm_dist.io.write.overlap import require_apart


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("x.csv", "m.zarr/zarr.json", "out.zarr/zarr.json", "farm/own.nc", "2001.nc"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("precious")
    Path("genes.tsv").touch()
    Path("soft.csv").symlink_to("x.csv")
    Path("hard.csv").hardlink_to("x.csv")
    Path("here").symlink_to(".")
    Path("farm/a.nc").symlink_to("../2001.nc")
    Path("out.zarr/link.csv").symlink_to("../x.csv")


@pytest.mark.parametrize(
    ("output", "source", "relation"),
    [
        *((name, "x.csv", "is") for name in ("./x.csv", "~/x.csv", "farm/../x.csv", "here/x.csv")),
        *((name, "x.csv", "is") for name in ("soft.csv", "hard.csv", "local://x.csv")),
        ("x.csv", "zip://inner.npy::file://x.csv", "is"),
        ("here/new", "new/", "is"),
        ("here/m.zarr/psi/a.csv", "m.zarr", "lies inside"),
        ("m.zarr", "m.zarr/values", "holds"),
        ("out.zarr", "out.zarr/link.csv", "holds"),
        ("genes.tsv", "matrix.mtx.gz", "labels"),
        ("2001.nc", "farm", "is part of"),
        ("2001.nc", "20*.nc", "is part of"),
        ("2001.nc", "200[0-9].nc", "is part of"),
        ("memory://b//k.zarr/", "memory:///b/k.zarr", "is"),
        ("memory://b/k.zarr", "memory://b/k.zarr/values", "holds"),
    ],
)
def test_any_spelling_or_link_is_seen(output, source, relation):
    with pytest.raises(InputError, match=re.escape(f"{output} {relation} the input {source}.")):
        require_apart([output], ["unrelated", source])


def test_neighbours_are_not_refused():
    Path("k[1].csv").touch()
    require_apart(["k1.csv"], ["k[1].csv"])
    require_apart(
        ["x.csv.zarr", "m.zarr2", "memory://x.csv", "new/2001.nc"], ["x.csv", "m.zarr", "*.nc"]
    )


@pytest.mark.parametrize(
    "line",
    [
        "convert m.zarr -o m.zarr",
        "score m.zarr x.csv -o soft.csv",
        "score m.zarr 2001.nc --metadata x.csv -o x.csv",
        "forecast m.zarr 2001.nc --std 2001.nc",
        "forecast m.zarr 2001.nc --std x.csv -o here/x.csv",
        "sample m.zarr -o m.zarr",
        "edges m.zarr -o m.zarr/edges.csv",
        "report m.zarr -o m.zarr/report.html",
        "fit sqr x.csv -o m.zarr --checkpoint m.zarr/progress",
        "fit sylvester x.csv -o progress/m.zarr --checkpoint progress",
        "fit sylvester m.zarr -o new.zarr --checkpoint m.zarr/progress",
    ],
)
def test_a_command_refuses_before_it_reads_anything(line):
    result = CliRunner().invoke(main, [*line.split(), "--overwrite"])
    assert result.exit_code == 1 and "Write it somewhere else" in result.stderr


def test_every_option_that_writes_is_known_as_an_output():
    for command in [*main.commands.values(), *main.commands["fit"].commands.values()]:
        for option in command.params:
            if isinstance(option, click.Option) and option.metavar and not is_output(option):
                assert not re.search(r"\b(write|save)\b", option.help.lower()), option.name
