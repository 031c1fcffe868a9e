import csv
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from palm_dist import InputError, write_edges
from palm_dist.graphs.export import to_networkx
from palm_dist.io.source import Axis

AWKWARD = ["=1+1", "+cmd", "-a", "@b", "\t=c", "x\r=1", "<é & \x01>", "-3"]


def graph(axes, rows, columns=("source", "target", "weight")):
    return SimpleNamespace(axes_=tuple(axes), edges=lambda: pd.DataFrame(rows, columns=columns))


@pytest.fixture
def awkward():
    labels = np.array(["hub", *AWKWARD, "alone"], dtype=object)
    return graph([Axis(10, None, labels)], [("hub", label, -0.5) for label in AWKWARD])


@pytest.fixture
def tensor():
    days = pd.date_range("2001-01-01", periods=2)
    axes = [Axis(3), Axis(2, "site", np.array([0, 1])), Axis(2, "day", days.to_numpy())]
    rows = [(0, 0, 1, 0.3), ("site", 0, 1, -0.2), ("day", *days, 0.1)]
    return graph(axes, rows, ("mode", "source", "target", "weight"))


def test_labels_stay_text_and_numbers_stay_numbers(tmp_path, awkward):
    write_edges(awkward, tmp_path / "e.csv")
    with (tmp_path / "e.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    expected = ["'=1+1", "'+cmd", "'-a", "'@b", "'\t=c", "x\r=1", "<é & \x01>", "-3"]
    assert [row["target"] for row in rows] == expected
    assert {row["weight"] for row in rows} == {"-0.5"}


def test_parquet_keeps_labels_as_they_are(tmp_path, awkward, tensor):
    write_edges(awkward, tmp_path / "e.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "e.parquet"), awkward.edges())
    write_edges(tensor, tmp_path / "all.parquet")
    assert list(pd.read_parquet(tmp_path / "all.parquet")["mode"]) == ["0", "site", "day"]
    write_edges(tensor, tmp_path / "site.parquet", mode="site")
    assert pd.read_parquet(tmp_path / "site.parquet").values.tolist() == [["site", 0, 1, -0.2]]


def test_isolated_nodes_are_kept(tmp_path, awkward):
    write_edges(awkward, tmp_path / "e.graphml")
    for found in (to_networkx(awkward), nx.read_graphml(tmp_path / "e.graphml")):
        assert (len(found), found.size(), list(nx.isolates(found))) == (10, 8, ["alone"])
        assert found["hub"]["=1+1"]["weight"] == -0.5


def test_modes_with_the_same_labels_stay_apart(tmp_path, tensor):
    found = to_networkx(tensor)
    assert (len(found), found.size()) == (7, 3)
    assert found[0, 0][0, 1]["weight"] == 0.3
    assert found["site", 0]["site", 1]["weight"] == -0.2
    assert list(to_networkx(tensor, 1).edges) == list(to_networkx(tensor, "site").edges) == [(0, 1)]
    write_edges(tensor, tmp_path / "e.graphml.gz")
    assert nx.is_isomorphic(nx.read_graphml(tmp_path / "e.graphml.gz"), found)
    with pytest.raises(InputError, match="Its modes are: 0, site, day"):
        to_networkx(tensor, "hour")


@pytest.mark.parametrize("name", ["e.csv", "e.parquet", "e.graphml"])
def test_an_empty_graph_is_written_but_replaces_nothing(tmp_path, awkward, name):
    write_edges(graph([Axis(2)], []), tmp_path / name)
    before = (tmp_path / name).read_bytes()
    with pytest.raises(InputError, match="--overwrite"):
        write_edges(awkward, tmp_path / name)
    assert (tmp_path / name).read_bytes() == before
