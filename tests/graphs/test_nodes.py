import io

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner

from palm_dist import InputError, SylvesterGraphicalModel, load, write_nodes, write_report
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
    with pytest.warns(UserWarning, match="matched 3 of the 8 nodes. It has no row for 'x', 'y'"):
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
        (list("abcdefgh"), "lists 8 names, but no graph has that many nodes without labels"),
        (7, "must be a DataFrame, .*got int"),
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
    with pytest.warns(UserWarning, match="taxa.tsv matched 2 of the 8 nodes"):
        write_nodes(load(store), tmp_path / "nodes.csv", node_data=file)
    assert (tmp_path / "nodes.csv").read_text() == printed


def test_a_fit_keeps_and_saves_what_the_data_say_about_the_nodes(tmp_path):
    about = {"site": [*"abc"], "kind": ("site", ["x", "", "y"]), "height": ("site", [1.5, 2, 3])}
    data = xr.DataArray(np.random.default_rng(0).normal(size=(40, 2, 3)), about, ("t", "k", "site"))
    SylvesterGraphicalModel().fit(data).save(tmp_path / "model.zarr")
    nodes = load(tmp_path / "model.zarr").nodes("site").sort_values("node")
    assert nodes[["kind", "height"]].to_numpy().tolist() == [["x", 1.5], [None, 2], ["y", 3]]


@pytest.fixture
def unlabelled():
    return SylvesterGraphicalModel.from_parameters([[[1, 0, 0.3], [0, 1, 0], [0.3, 0, 1]]])


@pytest.mark.parametrize(
    ("file", "names"),
    [
        ("words.csv", ["wind", "tunnel", "heat"]),
        ("places.txt", ["Washington, DC", "NA", "New York, NY"]),
        ("codes.txt", ["007", "1e3", "#5"]),
    ],
)
def test_a_list_of_names_labels_the_nodes(unlabelled, tmp_path, file, names):
    (file := tmp_path / file).write_bytes("".join(f"{name}\r\n" for name in names).encode())
    for given in (file, names):
        assert list(unlabelled.nodes(node_data=given)["node"]) == [names[k] for k in (0, 2, 1)]
    unlabelled.save(store := tmp_path / "model.zarr")
    result = CliRunner().invoke(main, ["edges", str(store), "--node-data", str(file)])
    edges = pd.read_csv(io.StringIO(result.stdout), dtype=str)
    assert edges[["source", "target"]].to_numpy().tolist() == [names[::2]]
    assert result.stderr == f"{file} matched 3 of the 3 nodes of mode 0.\n"


def test_names_reach_the_summary_and_the_explorer_as_text(unlabelled, tmp_path):
    write_report(unlabelled, tmp_path / "r.html", node_data=["wind", "tunnel", "<heat>"])
    page = (tmp_path / "r.html").read_text()
    assert '"labels":["wind","tunnel",' in page and "&lt;heat&gt;" in page
    assert "<heat>" not in page


def test_a_list_that_repeats_is_a_grouping_and_a_short_one_is_refused(unlabelled, tmp_path):
    nodes = unlabelled.nodes(node_data=["a", "b", "a"])
    assert nodes[["node", "name"]].to_numpy().tolist() == [[0, "a"], [2, "a"], [1, "b"]]
    (tmp_path / "short.txt").write_text("wind\ntunnel\n")
    with pytest.raises(InputError, match="it needs 3 rows"):
        unlabelled.nodes(node_data=tmp_path / "short.txt")
