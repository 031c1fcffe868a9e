"""The default graph of tables with no true edge, and the measurements behind it."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import pearsonr

from benchmarks.battery import tables
from palm_dist import AlphaSearch, SquareRootGraphicalModel, load
from palm_dist.engine import slabs
from palm_dist.engine.runner import Runner
from palm_dist.engine.subsets import Split
from palm_dist.sqr.noise.measure import Noise
from palm_dist.sqr.noise.thresholds import FALSE_EDGES, Thresholds
from palm_dist.sqr.table.margins import Margins
from tests.oracles import sqr as oracle


@pytest.mark.parametrize("name", tables.WHITE_NOISE | tables.SYNTHETIC_NULLS)
def test_a_null_gives_hardly_an_edge(name):
    model = tables.NULLS[name](0).fit()
    assert len(model.edges()) <= 1
    assert model.converged_


@pytest.mark.parametrize("name", ["fungi, shuffled", "gut, shares permuted", "delays, rotated"])
def test_a_null_with_real_margins_gives_hardly_an_edge(name, shared_data):
    assert len(tables.NULLS[name](0).fit().edges()) <= 1


@pytest.mark.parametrize("name", tables.CONFOUNDED_GRAPHS)
def test_a_confounded_graph_is_found(name):
    table = tables.TABLES[name](0)
    assert tables.mcc(tables.pairs(table.fit()), table) > 0.95


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_a_cycle_that_is_left_in_is_measured_and_leaves_other_pairs_their_edge(layout, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((3000, 7))
    X[:, :5] += np.cos(2 * np.pi * np.arange(3000) / 12.42)[:, None]
    X[:, 6] += 0.2 * X[:, 5]
    monkeypatch.setattr(slabs, "SMALLEST_SLAB", 2**10)
    model = SquareRootGraphicalModel("gaussian", cycles=False).fit(layout(X))
    assert tables.pairs(model) == {(5, 6)}
    assert "autocorrelated" in model.notes_[-1]


def test_a_covariates_curve_is_saved_and_followed_in_samples(tmp_path):
    table = tables.NULLS["a covariate's logarithm"](0)
    table.fit().save(tmp_path / "model.zarr")
    doses = np.repeat([0.3, 1.0, 4.0], 2000)
    rows = load(tmp_path / "model.zarr").sample(len(doses), 0, covariates=doses)
    slopes = np.polyfit(np.log(table.given["covariates"]), table.X, 1)[0]
    expected = np.outer(np.log(doses[::2000]), slopes)
    np.testing.assert_allclose(rows.reshape(3, 2000, -1).mean(axis=1), expected, atol=0.2)


def test_columns_seen_once_neither_join_nor_hide_the_common_pairs():
    rng = np.random.default_rng(0)
    common = rng.poisson(20 * np.repeat(rng.lognormal(0, 0.6, (40, 10)), 2, axis=1))
    X = np.hstack([common, np.eye(40)[:, rng.integers(0, 40, 100)]])
    assert tables.pairs(SquareRootGraphicalModel("poisson").fit(X)) == {
        (s, s + 1) for s in range(0, 20, 2)
    }


@given(st.floats(0.3, 9), st.floats(0.3, 4), st.floats(0, 1))
def test_levels_exist_at_every_size(log_n, log_p, rarity):
    n, p = int(10**log_n) + 1, int(10**log_p) + 1
    jumps = np.linspace(0, n**0.5 * rarity, p)
    ones = np.ones(p)
    margins = Margins(n, ones, n * ones, n * jumps, n * (3 + jumps**2), 0 * ones, ones, n * ones, 0)
    levels = Thresholds(margins, Noise.assumed(p))
    sources, targets = np.array([0, 0, p - 2]), np.array([1, p - 1, p - 1])
    found = levels(sources, targets) * levels.alpha
    assert 0 < levels.alpha < 1.001
    assert np.isfinite(found).all()
    assert (found >= levels.alpha * levels.least * (1 - 1e-3)).all()
    if n > 30 and found.max() < 0.99:
        chances = levels.p_values(sources, targets, found) * p * (p - 1) / 2
        np.testing.assert_allclose(chances, FALSE_EDGES, rtol=0.3)


@pytest.mark.parametrize("n", [50_000, 131_072])
def test_a_long_narrow_table_is_fitted(n):
    X = np.random.default_rng(0).normal(size=(n, 5))
    assert len(SquareRootGraphicalModel("gaussian").fit(X).edges()) <= 1


@pytest.mark.parametrize(("n", "rho"), [(400, 0.0), (500, 0.8), (20_000, 0.5), (20_000, 0.95)])
def test_the_effective_samples_follow_bartletts_formula(n, rho):
    X = tables.autoregressive(np.random.default_rng(0), n, 12, rho)
    model = SquareRootGraphicalModel("gaussian").fit(X)
    assert model.effective_samples_ == pytest.approx(n * (1 - rho**2) / (1 + rho**2), rel=0.2)
    assert any("autocorrelated" in line for line in model.notes_) == bool(rho)
    with Runner() as runner:
        path = model._open_path(model._open_source(X), runner, [Split()])
    assert path.inflation == pytest.approx([n / model.effective_samples_])


@pytest.mark.parametrize("rate", [0.05, 3.0])
def test_neither_chunks_nor_layout_change_the_measured_noise(rate, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.poisson(rate * np.exp(tables.autoregressive(rng, 3001, 6, 0.98)))
    whole = SquareRootGraphicalModel("poisson").fit(X).effective_samples_
    monkeypatch.setattr(slabs, "SMALLEST_SLAB", 1)
    for table in (X, sp.csr_array(X)):
        found = SquareRootGraphicalModel("poisson").fit(table).effective_samples_
        assert found == pytest.approx(whole, rel=1e-9)
    assert whole < 2700


def test_an_empty_graph_has_its_reason():
    X = np.random.default_rng(0).poisson(3, (500, 30))
    for rows, alpha, reason in [
        (6, "auto", "too few rows"),
        (500, "auto", "above the noise"),
        (500, 0.9, "alpha=0.9"),
    ]:
        assert reason in SquareRootGraphicalModel("poisson", alpha).fit(X[:rows]).notes_[-1]


@pytest.mark.parametrize("rho", [0.0, 0.8])  # without τ, coverage at 0.8 would be about 56%
def test_intervals_cover_the_true_partial_correlation(rho):
    draw = tables.seeded(tables.normal_ring, 4000, 0.4, rho)
    edges = pd.concat(draw(seed).fit().edges().head(30) for seed in range(8))
    assert 0.85 <= np.mean(abs(edges.strength - 0.4) < 1.645 * edges.stderr) <= 0.95
    assert edges.q_value.max() < 1e-10


def test_the_p_value_of_two_normal_columns_is_pearsons():
    X = np.random.default_rng(0).standard_normal((200, 2)) @ [[1, 0.25], [0, 1]]
    for alpha in (0.01, 0.15):
        found = SquareRootGraphicalModel("gaussian", alpha).fit(X).edges().q_value[0]
        assert np.log(found) == pytest.approx(np.log(pearsonr(*X.T).pvalue), rel=0.05)


def test_a_perfect_copy_is_the_surest_edge(family):
    X = oracle.correlated_table(family, 200, 4)
    edges = SquareRootGraphicalModel(family).fit(np.column_stack([X, X[:, 3]])).edges()
    edge = edges.loc[edges.q_value.idxmin()]
    assert (edge.source, edge.target) == (3, 4)
    assert edge.q_value < 1e-10
    assert edge.strength > 0.3


@pytest.mark.filterwarnings("ignore::palm_dist.SearchWarning")
@pytest.mark.parametrize("name", ["depth", "AR(1), ρ = 0.95"])
def test_a_search_uses_the_same_noise(name):
    search = tables.NULLS[name](0).fit(lambda model: AlphaSearch(model, alphas=6))
    assert len(search.edges()) <= 1
    assert search.best_estimator_.notes_


@pytest.mark.filterwarnings("ignore::palm_dist.SearchWarning", "ignore:To make a sound")
@pytest.mark.parametrize("name", ["log-normal", "depth, overdispersed"])
def test_heavy_tails_do_not_inflate_the_extended_bic(name):
    assert len(tables.NULLS[name](0).fit(AlphaSearch).edges()) <= 1


@pytest.mark.parametrize("size", [0.5, 1.0])
def test_standard_errors_allow_for_a_cycle_that_is_left_in(size, tmp_path):
    draws = (tables.ring_in_a_tide(np.random.default_rng(k), size) for k in range(4))
    models = [table.fit(cycles=False) for table in draws]
    edges = pd.concat([model.edges() for model in models])
    in_ring = (edges["target"] - edges["source"]).isin([1, 29])
    assert in_ring.sum() > 50
    assert np.mean(abs(edges["strength"] - 0.35 * in_ring) < 1.645 * edges["stderr"]) > 0.85
    assert edges["strength"][in_ring].mean() == pytest.approx(0.35, abs=0.05)
    models[0].save(tmp_path / "model.zarr")
    pd.testing.assert_frame_equal(load(tmp_path / "model.zarr").edges(), models[0].edges())
