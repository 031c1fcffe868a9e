import csv
from xml.etree import ElementTree

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from palm_dist import (
    AlphaSearch,
    InputError,
    SylvesterGraphicalModel,
    ar1_factor,
    datasets,
    write_edges,
)

AWKWARD = ["=1+1", "+cmd", "-a", "@b", "\t=c", "x\r=1", "<é & \x01>", "-3"]


@pytest.fixture(scope="module")
def awkward(gaussian_model):
    return gaussian_model(["hub", *AWKWARD, "alone"], {("hub", label): -0.25 for label in AWKWARD})


def test_labels_stay_text_and_numbers_stay_numbers(tmp_path, awkward):
    write_edges(awkward, tmp_path / "e.csv")
    with (tmp_path / "e.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    expected = ["'=1+1", "'+cmd", "'-a", "'@b", "'\t=c", "x\r=1", "<é & \x01>", "-3"]
    assert [row["target"] for row in rows] == expected
    assert {row["weight"] for row in rows} == {"-0.125"}


def test_parquet_keeps_labels_as_they_are(tmp_path, awkward, three_modes):
    write_edges(awkward, tmp_path / "e.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "e.parquet"), awkward.edges())
    write_edges(three_modes, tmp_path / "all.parquet")
    assert list(pd.read_parquet(tmp_path / "all.parquet")["mode"]) == ["0", "site", "day"]
    write_edges(three_modes, tmp_path / "site.parquet", mode="site")
    assert pd.read_parquet(tmp_path / "site.parquet").iloc[:, :4].values.tolist() == [
        ["site", 0, 1, -0.2]
    ]


def test_isolated_nodes_are_kept(tmp_path, awkward):
    write_edges(awkward, tmp_path / "e.graphml")
    for found in (awkward.to_networkx(), nx.read_graphml(tmp_path / "e.graphml")):
        assert (len(found), found.size(), list(nx.isolates(found))) == (10, 8, ["alone"])
        assert found["hub"]["=1+1"]["weight"] == pytest.approx(0.25)


def test_modes_with_the_same_labels_stay_apart(tmp_path, three_modes):
    found = three_modes.to_networkx()
    assert (len(found), found.size()) == (7, 3)
    assert found[0, 0][0, 1]["parameter"] == 0.3
    assert found["site", 0]["site", 1]["parameter"] == -0.2
    assert (
        list(three_modes.to_networkx(1).edges)
        == list(three_modes.to_networkx("site").edges)
        == [(0, 1)]
    )
    write_edges(three_modes, tmp_path / "e.graphml.gz")
    assert nx.is_isomorphic(nx.read_graphml(tmp_path / "e.graphml.gz"), found)
    with pytest.raises(InputError, match="Its modes are: 0, site, day"):
        three_modes.to_networkx("hour")


@pytest.mark.parametrize("name", ["e.csv", "e.parquet", "e.graphml"])
def test_an_empty_graph_is_written_but_replaces_nothing(tmp_path, awkward, name):
    write_edges(SylvesterGraphicalModel.from_parameters([np.eye(2)]), tmp_path / name)
    before = (tmp_path / name).read_bytes()
    with pytest.raises(InputError, match="--overwrite"):
        write_edges(awkward, tmp_path / name)
    assert (tmp_path / name).read_bytes() == before


def test_graph_algorithms_accept_the_weights_of_a_search(tmp_path):
    search = AlphaSearch(SylvesterGraphicalModel(), alphas=[0.1], n_edges=60)
    edges = search.fit(datasets.airport_hours()).edges().query("mode == 'airport'")
    write_edges(search, tmp_path / "e.graphml", mode="airport", node_data=datasets.airports())
    for found in (search.to_networkx("airport"), nx.read_graphml(tmp_path / "e.graphml")):
        for edge in edges.itertuples():
            stored = found[edge.source][edge.target]
            assert stored["weight"] * stored["sign"] == stored["strength"] == edge.strength
            assert stored["parameter"] == edge.weight
        assert sum(nx.pagerank(found).values()) == pytest.approx(1)
        assert len(nx.community.louvain_communities(found, seed=0)) > 1
    assert found.nodes["ORD"]["state"] == "IL"
    assert found.nodes["ORD"]["degree"] == found.degree["ORD"]


@pytest.mark.filterwarnings("ignore:node_data matched 2 of the 10 nodes")
def test_node_data_reach_a_table_of_edges_and_gaps_stay_gaps(tmp_path, awkward):
    node_data = pd.DataFrame({"kind": ["centre", "sum"], "size": [1.5, None]}, ["hub", "=1+1"])
    write_edges(awkward, tmp_path / "e.parquet", node_data=node_data)
    table = pd.read_parquet(tmp_path / "e.parquet")
    assert set(table["source_kind"]) == {"centre"}
    assert table.set_index("target")["target_kind"].dropna().to_dict() == {"=1+1": "sum"}
    write_edges(awkward, tmp_path / "e.graphml", node_data=node_data)
    sizes = nx.get_node_attributes(nx.read_graphml(tmp_path / "e.graphml"), "size")
    assert sizes == {"hub": 1.5}


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_single_precision_coordinates_keep_their_digits(tmp_path, suffix):
    known = SylvesterGraphicalModel.from_parameters([ar1_factor(2, 0.8), ar1_factor(2, 0.8)])
    axes = {"lat": np.float32([51.1, 51.2]), "site": ["a", "b"]}
    model = SylvesterGraphicalModel().fit(xr.DataArray(known.sample(99, 0), axes, ["n", *axes]))
    assert axes["lat"][0] in set(model.edges()["source"])
    write_edges(model, path := tmp_path / f"edges.{suffix}")
    assert set(getattr(pd, f"read_{suffix}")(path)["source"]) == {"51.1", "a"}


def test_graphml_keeps_apart_the_attributes_of_nodes_and_of_edges(three_modes, tmp_path):
    node_data = pd.DataFrame({"weight": ["heavy", "light", "none"], "strength": [1, 2, 3]})
    write_edges(three_modes, file := tmp_path / "e.graphml", node_data=node_data)
    ids = [key.get("id") for key in ElementTree.parse(file).iterfind("{*}key")]
    assert len(ids) == len(set(ids))
    found = nx.read_graphml(file)
    assert (found.nodes["0:1"]["weight"], found.nodes["0:1"]["strength"]) == ("light", 2)
    assert found.edges["0:0", "0:1"]["weight"] == pytest.approx(0.3 / 3, rel=1e-9)
