"""Models that a release wrote still open. Never regenerate these files: add new ones."""

import shutil
from pathlib import Path

import pytest

from palm_dist import datasets, load


def stored(name, folder):
    shutil.unpack_archive(Path(__file__).parent / "stored" / f"{name}.zip", folder)
    return load(folder)


def test_a_sylvester_model_of_format_1(tmp_path):
    model = stored("sylvester-1", tmp_path)
    assert len(model.edges()) == 9
    assert model.edges().iloc[0].tolist() == pytest.approx(
        ["hour", 8, 10, -0.5457938, 0.2517984, 1]
    )
    assert model.score(datasets.airport_hours()[:, :3, :4]) == pytest.approx(-8.35933814)
    assert (model.converged_, model.n_passes_) == (True, 6)


def test_a_square_root_model_of_format_1(tmp_path):
    model = stored("sqr-1", tmp_path)
    assert len(model.edges()) == 4
    assert model.edges().iloc[0].tolist()[:4] == pytest.approx(["EWR", "LGA", 0.1631725, 0.4370561])
    delays = datasets.airport_delays()[["BOS", "EWR", "LGA", "SFO"]]
    assert model.score(delays) == pytest.approx(-13.74962143)
