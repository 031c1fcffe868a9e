import csv
import io

import networkx as nx
import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner

from palm_dist import SylvesterGraphicalModel, load
from palm_dist.cli import main


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Two sites that move against each other, and one that stands alone."""
    values = np.random.default_rng(0).standard_normal((300, 3, 2))
    values[:, 1] -= values[:, 0]
    data = xr.DataArray(values, {"site": ["=1+1", "Zürich", "alone"]}, ("day", "site", "depth"))
    path = tmp_path_factory.mktemp("edges") / "model.zarr"
    SylvesterGraphicalModel(alpha=0.1).fit(data).save(path)
    return path


def edges(*arguments):
    return CliRunner().invoke(main, ["edges", *map(str, arguments)])


def test_standard_output_is_safe_for_a_spreadsheet(model):
    (row,) = csv.DictReader(io.StringIO(edges(model).stdout))
    assert (row["mode"], row["source"], row["target"]) == ("site", "'=1+1", "Zürich")
    assert float(row["weight"]) == load(model).edges()["weight"][0]


def test_a_file_holds_the_same_as_standard_output(model, tmp_path):
    assert edges(model, "-o", tmp_path / "e.csv").exit_code == 0
    assert (tmp_path / "e.csv").read_bytes() == edges(model).stdout_bytes


def test_graphml_of_one_mode_matches_networkx(model, tmp_path):
    edges(model, "--mode", "site", "-o", tmp_path / "e.graphml")
    written, graph = nx.read_graphml(tmp_path / "e.graphml"), load(model).to_networkx("site")
    assert list(written) == list(graph) == ["=1+1", "Zürich", "alone"]
    assert list(written.edges(data=True)) == list(graph.edges(data=True))


def test_the_output_is_checked_before_the_model_is_read(model, tmp_path):
    (output := tmp_path / "e.csv").write_text("mine")
    refused = edges(tmp_path / "absent.zarr", "-o", output)
    assert (refused.exit_code, output.read_text()) == (1, "mine")
    assert "--overwrite" in refused.stderr
    assert edges(model, "-o", output, "--overwrite").exit_code == 0
    assert output.read_text().startswith("mode,source,target")
