"""Inputs, schedulers, checkpoints, saved models, exports, pictures and the command."""

import io

import dask
import dask.array as da
import distributed
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from click.testing import CliRunner
from matplotlib.figure import Figure
from sklearn.exceptions import ConvergenceWarning

import palm_dist
from benchmarks.battery.sets import larger_sets, planted
from palm_dist import AlphaSearch, GeneralizedRootGraphicalModel, InputError
from palm_dist.cli import main
from palm_dist.grm.fit import opening, search
from palm_dist.sqr.schedule import choice

TRIPLES = {("a", "b", "=c"), ("d", "e", "<f>")}


@pytest.fixture(scope="module")
def table():
    X, _ = planted("small counts", 3000, 8, 0, count=2)
    return pd.DataFrame(X, columns=["a", "b", "=c", "d", "e", "<f>", "g", "h"]).assign(flat=2)


@pytest.fixture(scope="module")
def model(table):
    return GeneralizedRootGraphicalModel().fit(table)


def assert_same(one, other, **tolerance):
    tolerance = tolerance or {"check_exact": True}
    pd.testing.assert_frame_equal(one.interactions(), other.interactions(), **tolerance)


def test_the_table_of_interactions(model):
    found, edges = model.interactions(), model.edges()
    assert list(found) == ["order", "members", "weight", "strength", "stderr", "q_value"]
    assert set(found.members[:2]) == TRIPLES and (found.order[2:] == 2).all()
    assert found.members[2:].tolist() == list(zip(edges.source, edges.target, strict=True))
    assert found.strength.all()
    assert model.higher_theta_.shape == (9, 1)
    assert (model.sample(20, 0, burn_in=5, thinning=1)[:, -1] == 2).all()


def test_a_cluster_gives_exactly_the_same(model, table):
    with dask.config.set(scheduler="synchronous"):
        rows = model.sample(20, 1, burn_in=5, thinning=2)
    loopback = dict.fromkeys(["dashboard_address", "worker_dashboard_address"], "127.0.0.1:0")
    with distributed.Client(
        host="127.0.0.1", protocol="tcp://", processes=False, n_workers=2, **loopback
    ):
        assert_same(GeneralizedRootGraphicalModel().fit(table), model)
        np.testing.assert_array_equal(model.sample(20, 1, burn_in=5, thinning=2), rows)


def test_passes_over_rows_and_the_sparse_scan_give_the_same(table, monkeypatch):
    X = table.to_numpy()
    expected = GeneralizedRootGraphicalModel(tol=1e-8).fit(X)
    monkeypatch.setattr(opening, "SPARSE_COST", 0.1)
    monkeypatch.setattr(choice, "MEMORY_SHARE", 0.0)
    found = GeneralizedRootGraphicalModel(tol=1e-8).fit(da.from_array(X, chunks=(1600, 9)))
    assert found.converged_ and found.n_passes_ > expected.n_passes_
    assert_same(found, expected, atol=1e-5)
    with pytest.warns(ConvergenceWarning):
        GeneralizedRootGraphicalModel(max_passes=6).fit(sp.csr_array(X))


def test_a_checkpoint_spares_the_finished_scans(model, table, tmp_path, monkeypatch):
    grow, calls = search.Search._grow, []

    def interrupted(self, *arguments):
        calls.append(len(self.tried))
        if len(calls) == 2:
            raise KeyboardInterrupt
        grow(self, *arguments)

    monkeypatch.setattr(search.Search, "_grow", interrupted)
    estimator = GeneralizedRootGraphicalModel(checkpoint=tmp_path / "progress")
    with pytest.raises(KeyboardInterrupt):
        estimator.fit(table)
    assert_same(estimator.fit(table), model)
    assert calls == [0, 2, 2]


def test_a_saved_model_answers_as_before(table, tmp_path):
    exposure = np.random.default_rng(0).integers(1, 3, len(table))
    model = GeneralizedRootGraphicalModel(order=4).fit(table, exposure=exposure)
    model.save(tmp_path / "m.zarr")
    loaded = palm_dist.load(tmp_path / "m.zarr")
    assert_same(loaded, model)
    assert set(larger_sets(loaded)) >= TRIPLES and loaded.get_params() == model.get_params()
    scores = [m.pseudo_score(table[:50], exposure=exposure[:50]) for m in (model, loaded)]
    assert scores[0] == scores[1]
    with pytest.raises(InputError, match="use pseudo_score"):
        loaded.score(table, exposure=exposure)


def test_a_triple_is_a_node_in_networks_and_pictures(model, tmp_path):
    network = model.to_networkx()
    assert all(set(network[triple]) == set(triple) for triple in TRIPLES)
    palm_dist.write_edges(model, tmp_path / "g.graphml")
    assert nx.read_graphml(tmp_path / "g.graphml").nodes["a:b:=c"]["order"] == 3
    points = np.random.default_rng(0).random((9, 2))
    for positions in (None, points):
        ax = palm_dist.plot_network(model, positions=positions, ax=Figure().subplots())
        assert [line.get_marker() for line in ax.lines] == ["^", "^"]
    middles = sorted(line.get_xydata()[0, 0] for line in ax.lines)
    assert middles == pytest.approx(sorted([points[:3, 0].mean(), points[3:6, 0].mean()]))
    assert "d × e × &lt;f&gt;" in model._repr_html_()


def test_the_commands(model, table, tmp_path, monkeypatch):
    def run(line, code=0):
        result = CliRunner().invoke(main, line.split())
        assert result.exit_code == code, result.output
        return result.output

    monkeypatch.chdir(tmp_path)
    table.to_csv("x.csv", index=False)
    assert "2 sets of three or more" in run("fit grm x.csv -o m.zarr")
    printed = pd.read_csv(io.StringIO(run("interactions m.zarr")))
    np.testing.assert_allclose(printed.strength, model.interactions().strength)
    assert set(printed.member_3.dropna()) == {"'=c", "<f>"}
    run("interactions m.zarr -o sets.parquet")
    assert len(pd.read_parquet("sets.parquet")) == len(printed)
    assert float(run("score m.zarr x.csv --pseudo").split()[-1]) == pytest.approx(
        model.pseudo_score(table)
    )
    run("report m.zarr -o r.html")
    assert "needs order 2" in run("fit grm x.csv --alpha ebic -o n.zarr", code=1)


def test_the_check_of_a_true_model_covers_its_share(model, table):
    found = model.check(table[:600]).query("statistic == 'coverage' and variable != 'flat'")
    np.testing.assert_allclose(found.data, 0.9, atol=0.04)


def test_what_is_too_large_is_refused_with_its_size(table, monkeypatch):
    with pytest.raises(InputError, match="6,000 columns, and so 35,982,002,000 triples"):
        GeneralizedRootGraphicalModel().fit(sp.eye_array(6000, format="csr"))
    with pytest.raises(InputError, match=r"\('b'\), vary by less than 0\.2%"):
        GeneralizedRootGraphicalModel().fit(table.assign(b=table.b + 10**6))
    monkeypatch.setattr(opening, "MOST_PRODUCTS", 1e5)
    with pytest.raises(InputError, match=r"too dense.* 84 triples over 3,000 rows"):
        GeneralizedRootGraphicalModel().fit(table)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"order": 5}, "2, 3 or 4"), ({"order": 3.0}, "2, 3 or 4"), ({"family": "auto"}, "poisson")],
)
def test_bad_settings_are_named(table, settings, message):
    with pytest.raises(InputError, match=message):
        GeneralizedRootGraphicalModel(**settings).fit(table)


def test_only_order_2_is_searched(table):
    with pytest.raises(InputError, match="needs order 2"):
        AlphaSearch(GeneralizedRootGraphicalModel()).fit(table)


@pytest.mark.parametrize("shape", [(1, 4), (2, 5), (40, 1), (40, 2)])
def test_tables_too_small_for_a_triple(shape):
    X = np.random.default_rng(0).poisson(2, shape)
    model = GeneralizedRootGraphicalModel(4).fit(X)
    assert model.interactions().empty and np.isfinite(model.pseudo_score(X))
