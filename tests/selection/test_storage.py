import pandas as pd
import pytest
from click.testing import CliRunner

from palm_dist import AlphaSearch, SquareRootGraphicalModel, SylvesterGraphicalModel, datasets, load
from palm_dist.cli import main


@pytest.fixture(scope="module")
def hours():
    return datasets.airport_hours()[:, :3, :6]


def test_a_saved_search_keeps_its_path(hours, tmp_path):
    search = AlphaSearch(SylvesterGraphicalModel(tol=1e-4), alphas=4, gamma=0.25).fit(hours)
    search._tables[1] = None  # as if that fit had failed
    search.set_params(gamma=1).save(tmp_path / "search.zarr")
    model = load(tmp_path / "search.zarr")
    saved = model.search_
    assert saved.best_estimator_ is model
    assert (saved.gamma, saved.estimator.tol, saved.estimator.alpha) == (0.25, 1e-4, "auto")
    pd.testing.assert_frame_equal(saved.results_, search.results_)
    assert saved._tables[1] is None
    for row in (None, 0, *range(2, len(search.results_))):
        pd.testing.assert_frame_equal(saved.edges(row), search.edges(row))
    assert saved._repr_html_() == search._repr_html_()
    assert model.fit(hours).search_ is None


def test_the_command_saves_the_path_of_a_search(tmp_path):
    datasets.airport_delays().iloc[:, :6].to_csv(tmp_path / "delays.csv")
    options = ["--family", "exponential", "--edges", "3", "-o", str(tmp_path / "model.zarr")]
    CliRunner().invoke(main, ["fit", "sqr", str(tmp_path / "delays.csv"), *options])
    model = load(tmp_path / "model.zarr")
    assert isinstance(model, SquareRootGraphicalModel)
    assert len(model.search_.edges(-1)) > len(model.edges()) > len(model.search_.edges(0))
