"""What a release wrote still opens. Never regenerate these files: add new ones."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from palm_dist import SquareRootGraphicalModel, SylvesterGraphicalModel, datasets, load
from palm_dist.progress.events import listening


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
