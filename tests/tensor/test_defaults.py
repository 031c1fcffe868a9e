"""What the defaults give where the truth is known. The benchmarks have more seeds."""

import numpy as np
import pytest
import zarr

from benchmarks.battery import tensors as battery
from palm_dist import AlphaSearch, SylvesterGraphicalModel, datasets
from palm_dist.engine import slabs
from palm_dist.tensor.data import noise
from tests.oracles import sylvester as oracle


def false_edges(draw, seeds):
    return np.mean([len(SylvesterGraphicalModel().fit(draw(seed)).edges()) for seed in seeds])


@pytest.mark.parametrize("name", battery.NULLS)
def test_data_with_no_true_edge_give_hardly_any(name):
    assert false_edges(battery.NULLS[name], [1, 2]) <= (0.2 if "white" in name else 2)


@pytest.mark.parametrize("name", ["airports, shuffled", "airports, rotated"])
def test_nulls_with_real_margins_give_few_edges(name):
    assert false_edges(battery.REAL_NULLS[name], [0]) <= 5


def test_autocorrelated_samples_keep_their_graph_and_their_intervals():
    scores = []
    for X, factors in map(battery.GRAPHS["16³, ρ = 0.9"], range(3)):
        model = SylvesterGraphicalModel().fit(X)
        scores.append((oracle.matthews(model.psi_, factors), oracle.coverage(model, factors)))
        # Products of two such series have the autocorrelation ρ².
        assert model.effective_samples_ == pytest.approx(200 * 0.19 / 1.81, rel=0.25)
    matthews, coverage = np.mean(scores, axis=0)
    assert matthews >= 0.93
    assert 0.85 <= coverage <= 0.95


@pytest.mark.parametrize("shape", [(40, 6, 5), (2, 7, 12), (30, 5)])
def test_the_batches_are_those_of_the_dense_gradient(shape, monkeypatch):
    monkeypatch.setattr(slabs, "SMALLEST_SLAB", 1)
    seen, honest = [], noise.with_batches
    monkeypatch.setattr(noise, "with_batches", lambda *call: seen.append(call) or honest(*call))
    X = battery.white(0, shape)
    # At so large an α the pilot is the identity, and R is Y.
    model = SylvesterGraphicalModel(1e4, center=False).fit(X)
    mode, batches, cut, _ = seen[0]
    for batch, part in zip(batches, np.split(X, cut.bounds[1:-1], cut.axis), strict=True):
        fibres = np.moveaxis(part, 1, 0).reshape(shape[1], -1) / model.scale_
        wanted = fibres @ fibres.T / (X.size / shape[1])
        np.testing.assert_allclose(batch, wanted[noise.partners(shape[1])], atol=1e-12)
    np.testing.assert_allclose(mode.q, mode.s)


def test_pairs_of_slices_with_a_long_memory_get_higher_levels():
    levels = SylvesterGraphicalModel().fit(battery.half_remembering(0)).pair_alphas_[1]
    assert levels[::2, ::2].mean() > 1.4 * levels[1::2, 1::2].mean()


def test_the_chunks_of_a_store_change_no_level(tmp_path, monkeypatch):
    X = battery.NULLS["AR(1), ρ = 0.9"](0)
    whole = SylvesterGraphicalModel().fit(X)
    monkeypatch.setattr(slabs, "SMALLEST_SLAB", 1)
    stored = zarr.create_array(tmp_path / "x.zarr", data=X, chunks=(33, 10, 20))
    np.testing.assert_allclose(SylvesterGraphicalModel().fit(stored).alpha_, whole.alpha_, 1e-6)


@pytest.mark.parametrize(
    ("alpha", "shape", "reason"),
    [
        ("auto", (12, 8), "too few independent samples"),
        ("auto", (200, 8, 9), "nothing stands above the noise"),
        (5.0, (200, 8, 9), "this alpha, which is above the noise"),
    ],
)
def test_an_empty_graph_comes_with_its_reason(alpha, shape, reason):
    assert reason in SylvesterGraphicalModel(alpha).fit(battery.white(0, shape)).notes_[-1]


def test_a_search_has_the_default_fits_levels_and_cycles():
    X = datasets.airport_hours()[:, :4, :10]
    default = SylvesterGraphicalModel().fit(X)
    best = (
        AlphaSearch(SylvesterGraphicalModel(), alphas=[default.alpha_.max()]).fit(X).best_estimator_
    )
    for ours, theirs in zip(best.pair_alphas_, default.pair_alphas_, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0.05)
    np.testing.assert_allclose(best.mean_, default.mean_)
    assert best.notes_[0] == default.notes_[0]


def test_a_wave_that_every_batch_holds_counts_as_noise():
    phases = np.random.default_rng(0).uniform(0, 2 * np.pi, 20)
    X = battery.white(0, (400, 20)) + 2 * np.cos(np.add.outer(np.arange(400) * np.pi / 5, phases))
    model = SylvesterGraphicalModel(10.0, cycles=False).fit(X)
    # Two thirds of the variance lie at one frequency and its mirror image.
    assert model.effective_samples_ == pytest.approx(2 / (2 / 3) ** 2, rel=0.2)
