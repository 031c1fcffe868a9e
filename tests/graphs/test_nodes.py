import io

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner

from palm_dist import InputError, SylvesterGraphicalModel, load, write_nodes
from palm_dist.cli import main


@pytest.fixture(scope="module")
def model(gaussian_model):
    """A clique of four and one of three, joined by a weak edge, and a node alone."""
    cliques = ["ab", "ac", "ad", "bc", "bd", "cd", "xy", "xz", "yz"]
    strengths = {tuple(pair): 0.2 for pair in cliques} | {("a", "b"): -0.25, ("a", "x"): 0.01}
    return gaussian_model([*"xyz", "007", *"abcd"], strengths)


def test_hubs_come_first_and_cliques_are_modules(model):
    nodes = model.nodes()
    assert list(nodes) == ["node", "degree", "total_strength", "module"]
    assert list(nodes["node"]) == [*"abcdxyz", "007"]
    assert list(nodes["degree"]) == [4, 3, 3, 3, 3, 2, 2, 0]
    assert list(nodes["total_strength"]) == pytest.approx([0.66, 0.65, 0.6, 0.6, 0.41, 0.4, 0.4, 0])
    assert list(nodes["module"]) == [0, 0, 0, 0, 1, 1, 1, -1]


def test_an_empty_graph_has_no_module():
    nodes = SylvesterGraphicalModel.from_parameters([np.eye(2)]).nodes()
    assert nodes.to_numpy().tolist() == [[0, 0, 0, 0, -1], [0, 1, 0, 0, -1]]


@pytest.mark.parametrize(
    "form",
    [
        lambda table: table,
        lambda table: table.set_index("taxon"),
        lambda table: table.set_index("taxon", drop=False),
        lambda table: table.set_index("taxon")["group"].astype("category"),
        lambda table: dict(zip(table["taxon"], table["group"], strict=True)),
    ],
)
def test_node_data_are_joined_by_label(model, form):
    table = pd.DataFrame({"group": ["P", "Q", "R", "S"], "taxon": ["z", "other", "a ", "007"]})
    nodes = model.nodes(node_data=form(table))
    assert list(nodes)[4:] == ["group"]
    assert nodes.set_index("node")["group"].dropna().to_dict() == {"a": "R", "z": "P", "007": "S"}


def test_node_data_go_to_the_mode_that_they_fit(three_modes):
    nodes = three_modes.nodes(node_data=pd.DataFrame({"module": [7.5, 8.5, 9.5]}))
    given = nodes.dropna().sort_values("node")
    assert given[["mode", "module (given)"]].to_numpy().tolist() == [[0, 7.5], [0, 8.5], [0, 9.5]]
    assert list(three_modes.nodes("site", node_data={1: "b", 0: "a"})["group"]) == ["a", "b"]


@pytest.mark.parametrize(
    ("node_data", "message"),
    [
        (pd.DataFrame({"group": range(8)}), "No column of node_data holds .* 'x', 'y', 'z'"),
        (pd.Series([1, 2], ["a", "a"]), "several rows for 'a'"),
        (list("abcdefgh"), "must be a DataFrame, .*got list"),
        ("absent.csv", "no file absent.csv"),
    ],
)
def test_node_data_that_cannot_be_joined_are_refused(model, node_data, message):
    with pytest.raises(InputError, match=message):
        model.nodes(node_data=node_data)


def test_the_command_joins_a_file(model, tmp_path):
    model.save(store := tmp_path / "model.zarr")
    (file := tmp_path / "taxa.tsv").write_text("Feature ID\tTaxon\tSize\n007\t=bad\t2\na\tk__B\t\n")
    printed = CliRunner().invoke(main, ["nodes", str(store), "--node-data", str(file)]).stdout
    nodes = pd.read_csv(io.StringIO(printed), index_col="node")
    assert nodes["Taxon"].dropna().to_dict() == {"a": "k__B", "007": "'=bad"}
    assert nodes["Size"].dropna().to_dict() == {"007": 2}
    write_nodes(load(store), tmp_path / "nodes.csv", node_data=file)
    assert (tmp_path / "nodes.csv").read_text() == printed


def test_a_fit_keeps_and_saves_what_the_data_say_about_the_nodes(tmp_path):
    about = {"site": [*"abc"], "kind": ("site", ["x", "", "y"]), "height": ("site", [1.5, 2, 3])}
    data = xr.DataArray(np.random.default_rng(0).normal(size=(40, 2, 3)), about, ("t", "k", "site"))
    SylvesterGraphicalModel().fit(data).save(tmp_path / "model.zarr")
    nodes = load(tmp_path / "model.zarr").nodes("site").sort_values("node")
    assert nodes[["kind", "height"]].to_numpy().tolist() == [["x", 1.5], [None, 2], ["y", 3]]


def test_a_list_of_names_needs_no_header(tmp_path):
    (tmp_path / "words.txt").write_text("wind\ntunnel\nheat\n")
    nodes = SylvesterGraphicalModel.from_parameters([np.eye(3)]).nodes(
        node_data=tmp_path / "words.txt"
    )
    assert list(nodes["name"]) == ["wind", "tunnel", "heat"]
