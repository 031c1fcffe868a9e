"""What a release wrote still opens. Never regenerate these files: add new ones."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

from palm_dist import SquareRootGraphicalModel, SylvesterGraphicalModel, datasets, load
from palm_dist.progress.events import listening
from tests.io.format_2_cases import CASES, CHECKPOINTS, answers


def unpacked(name, folder):
    shutil.unpack_archive(Path(__file__).parent / "stored" / f"{name}.zip", folder)
    return folder


def test_a_sylvester_model_of_format_1(tmp_path):
    model = load(unpacked("sylvester-1", tmp_path))
    assert len(model.edges()) == 9
    assert model.edges().iloc[0].tolist() == pytest.approx(
        ["hour", 8, 10, -0.5457938, 0.2517984, 1]
    )
    assert model.score(datasets.airport_hours()[:, :3, :4]) == pytest.approx(-8.35933814)
    assert (model.converged_, model.n_passes_) == (True, 6)


def test_a_square_root_model_of_format_1(tmp_path):
    model = load(unpacked("sqr-1", tmp_path))
    assert len(model.edges()) == 4
    assert model.edges().iloc[0].tolist()[:4] == pytest.approx(["EWR", "LGA", 0.1631725, 0.4370561])
    delays = datasets.airport_delays()[["BOS", "EWR", "LGA", "SFO"]]
    assert model.score(delays) == pytest.approx(-13.74962143)


def resumed(model, X, name, folder):
    """The fit from the stored checkpoint, and the count in each of its events."""
    events = []
    with listening(events.append):
        model.set_params(checkpoint=unpacked(name, folder)).fit(X)
    return model, [event.done for event in events]


def test_a_sylvester_fit_resumes_from_a_checkpoint_of_format_1(tmp_path):
    X = datasets.airport_hours()[:, :3, :4]
    model, _ = resumed(SylvesterGraphicalModel(), X, "checkpoint-sylvester-1", tmp_path / "a")
    assert model.history_["edges"][0] == 9  # where it had got to
    for found, wanted in zip(model.psi_, SylvesterGraphicalModel().fit(X).psi_, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_a_square_root_fit_resumes_from_a_checkpoint_of_format_1(tmp_path):
    X = datasets.airport_delays()[["BOS", "EWR", "LGA", "SFO"]]
    cold = SquareRootGraphicalModel("exponential").fit(X)
    warm, _ = resumed(SquareRootGraphicalModel("exponential"), X, "checkpoint-sqr-1", tmp_path)
    assert warm.history_.residual[0] < cold.history_.residual[0] / 2
    np.testing.assert_allclose(warm.phi_, cold.phi_, atol=1e-5)


@pytest.fixture(scope="module")
def format_2(tmp_path_factory):
    return unpacked("format-2", tmp_path_factory.mktemp("stored"))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CASES)
def test_a_model_of_format_2_answers_as_it_did(format_2, name):
    model = load(format_2 / f"{name}.zarr")
    with np.load(format_2 / f"{name}.npz") as wanted:
        for key, found in answers(name, model).items():
            if (name, key) == ("copula", "score"):  # Monte Carlo estimates, with an error of 0.02
                errors = found - wanted[key]
                assert abs(errors.mean()) < 0.01
                assert errors.std() < 0.03
                continue
            np.testing.assert_allclose(found, wanted[key], rtol=1e-5, atol=1e-7, err_msg=key)


@pytest.mark.parametrize("name", ["windows", "copula"])
def test_a_migrated_model_is_saved_whole(format_2, name, tmp_path):
    (model := load(format_2 / f"{name}.zarr")).save(tmp_path / "again.zarr")
    np.testing.assert_equal(answers(name, load(tmp_path / "again.zarr")), answers(name, model))


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_checkpoint_of_format_2_is_a_warm_start_for_a_fresh_fit(format_2, name):
    estimator, X, covariates = CASES[name]
    cold, warm = (
        clone(estimator).set_params(checkpoint=path).fit(X, covariates=covariates)
        for path in (None, format_2 / f"{name}-checkpoint")
    )
    np.testing.assert_allclose(warm.edges()["weight"], cold.edges()["weight"], atol=1e-4)
    if len(cold.edges()):
        assert warm.history_["edges"][0] > 0
        assert warm.history_["objective"][0] != cold.history_["objective"][0]
