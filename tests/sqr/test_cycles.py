"""Cycles along the rows that no date explains."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from benchmarks.battery import tables
from palm_dist import (
    AlphaSearch,
    GeneralizedRootGraphicalModel,
    SquareRootGraphicalModel,
    load,
)
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner
from palm_dist.io.open import open_source
from palm_dist.nuisance.cycles import Cycles
from palm_dist.nuisance.terms import Harmonics
from palm_dist.sqr.adjustment.phase import Phases

TIDE = tables.ring_in_a_tide(np.random.default_rng(0), 2.0)
TRAINING, LATER = TIDE.X[:1500], TIDE.X[1505:]


@pytest.fixture(scope="module", params=["gaussian", "copula"])
def model(request):
    return SquareRootGraphicalModel(request.param).fit(TRAINING)


def test_the_graph_and_its_strengths_are_those_without_the_cycle(model):
    assert tables.mcc(tables.pairs(model), TIDE) > 0.96
    assert model.edges()["strength"].head(30).mean() == pytest.approx(0.35, abs=0.02)
    assert any("for a cycle of 12.4" in note for note in model.notes_)


def test_new_rows_find_their_place_in_the_cycle(model, tmp_path):
    model.save(tmp_path / "model.zarr")
    assert load(tmp_path / "model.zarr").score(LATER) == pytest.approx(model.score(LATER))
    assert model.score(LATER) == pytest.approx(model.score(TRAINING), abs=2)
    is_hidden = np.random.default_rng(1).random(LATER.shape) < 0.1
    errors = (model.impute(np.where(is_hidden, np.nan, LATER)) - LATER)[is_hidden]
    assert errors.std() < 0.75 * LATER.std()
    coverage = model.check(LATER).query("statistic == 'coverage'")["data"]
    assert coverage.mean() == pytest.approx(0.9, abs=0.02)


def test_shuffled_rows_find_it_one_by_one(model):
    shuffled = np.random.default_rng(0).permutation(LATER)
    assert model.score(shuffled) == pytest.approx(model.score(LATER), abs=2)
    coverage = model.check(shuffled).query("statistic == 'coverage'")["data"]
    assert coverage.mean() == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("rows", [np.arange(700, 900), np.arange(900, 700, -7), np.array([803])])
def test_the_waves_of_new_rows_are_those_of_their_true_positions(rows, layout):
    cycles = Cycles((Harmonics("", 12.42, 1), Harmonics("", 5.3, 1)), is_dated=False)
    rng, truth = np.random.default_rng(0), cycles.columns(np.arange(1000))
    X = (20 + truth @ rng.standard_normal((4, 60)) + rng.standard_normal((1000, 60))) ** 2
    new = np.where(rng.random((len(rows), 60)) < 0.2, np.nan, X[rows])
    with Runner() as runner:
        phases = Phases.of(Passes(open_source(X[:600]), runner), cycles)
        passes = phases.attached(Passes(open_source(layout(new)), runner), cycles)
        waves = np.vstack(passes.map("waves", lambda slab: slab.aligned["cycles"]))
    # One row's 48 values give a standard error of 0.14; rows in order must do better.
    assert np.sqrt(np.mean((waves - truth[rows]) ** 2)) < (0.1 if len(rows) == 200 else 0.25)


def test_a_conditional_owes_nothing_to_its_own_column(model):
    altered = LATER[:3].copy()
    altered[:, 0] = 50
    assert_allclose(model.conditional(altered, 0).mean(), model.conditional(LATER[:3], 0).mean())


def test_samples_have_the_cycle_back(model):
    assert_allclose(np.corrcoef(model.sample(4000, 0).T), np.corrcoef(TRAINING.T), atol=0.12)


def test_a_cycle_that_is_not_the_calendars_is_taken_out_of_dated_rows():
    frame = pd.DataFrame(TIDE.X, pd.date_range("2020", periods=2000, freq="h"))
    model = SquareRootGraphicalModel("gaussian").fit(frame[:1500])
    assert tables.mcc(tables.pairs(model), TIDE) > 0.96
    assert "a cycle of 12.4" in model.notes_[0]
    assert model.score(frame[1505::7]) == pytest.approx(model.score(frame[:1500]), abs=2)


def test_a_search_and_a_resumed_fit_take_it_out_too(tmp_path):
    found = AlphaSearch(SquareRootGraphicalModel("gaussian"), n_edges=30).fit(TIDE.X)
    assert tables.mcc(tables.pairs(found.best_estimator_), TIDE) > 0.96
    rng = np.random.default_rng(0)
    counts = sp.csr_array(rng.poisson(np.exp(tables.tide(rng, 900, 6, 9.3, 1.0) - 0.5)))
    for kind in (SquareRootGraphicalModel, GeneralizedRootGraphicalModel):
        first, again = (kind(checkpoint=tmp_path / kind.__name__).fit(counts) for _ in range(2))
        assert first.edges().empty
        assert first.pseudo_score(counts) == pytest.approx(again.pseudo_score(counts))


def test_crimes_that_only_share_their_week_are_not_joined(shared_data):
    edges = SquareRootGraphicalModel().fit(shared_data / "crime_lapd.csv").edges()
    assert ("BURGLARY", "BURGLARY, ATTEMPTED") in zip(edges["source"], edges["target"], strict=True)
    assert edges["q_value"].max() < 0.1
