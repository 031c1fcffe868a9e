"""Summaries, and the writing of reports. `test_explorer.py` opens them."""

import copy
import html
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import sklearn
from click.testing import CliRunner
from sklearn.base import clone

from palm_dist import (
    AlphaSearch,
    KroneckerSumGraphicalModel,
    SquareRootGraphicalModel,
    SylvesterGraphicalModel,
    datasets,
    load,
    write_report,
)
from palm_dist.cli import main
from palm_dist.display.text import decimal
from palm_dist.model.check import verdict


def run(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments])


def test_a_summary_gives_each_graph_and_its_strongest_edges(tensor):
    page = tensor._repr_mimebundle_()["text/html"]
    assert page == tensor._repr_html_()
    steps = len(tensor.history_)
    outcome = "" if steps == tensor.n_passes_ else f"{steps} steps, "
    assert f"converged in {outcome}{tensor.n_passes_} passes over the data" in page
    for (_, edges), size in zip(tensor.edges().groupby("mode"), (30, 7), strict=True):
        assert f"{size} nodes, {len(edges)} edges" in page
        assert f"{edges['strength'].iloc[0]:+.3f}" in page


def test_a_summary_says_when_the_fit_did_not_converge(tensor):
    unfinished = copy.copy(tensor)
    unfinished.converged_ = False
    assert "did not converge" in unfinished._repr_html_()


def test_a_summary_and_a_store_describe_the_fit_and_not_later_settings(tensor, tmp_path):
    changed = copy.copy(tensor).set_params(penalty="mcp")
    assert changed._repr_html_() == tensor._repr_html_()
    changed.save(tmp_path / "model.zarr")
    assert load(tmp_path / "model.zarr").penalty == "l1"


def test_the_summary_of_a_search_explains_its_choice():
    search = AlphaSearch(SquareRootGraphicalModel("exponential"), n_edges=20, alphas=4)
    page = search.fit(datasets.airport_delays())._repr_mimebundle_()["text/html"]
    assert search.explanation_ in html.unescape(page)
    assert "distance from 20 edges" in page


@pytest.mark.parametrize("make", [lambda model: model, AlphaSearch])
def test_what_is_not_fitted_keeps_the_usual_diagram(make):
    estimator = make(SylvesterGraphicalModel())
    assert "sk-container" in estimator._repr_html_()
    assert "sk-container" in estimator._repr_mimebundle_()["text/html"]


def test_text_display_is_respected(tensor):
    with sklearn.config_context(display="text"):
        assert tensor._repr_mimebundle_() == {"text/plain": repr(tensor)}
        assert not hasattr(tensor, "_repr_html_")


def test_the_command_replaces_a_file_only_when_told_to(tensor, tmp_path):
    model, report = tmp_path / "model.zarr", tmp_path / "report.html"
    tensor.save(model)
    report.write_text("mine")
    assert "already exists" in run("report", model, "-o", report).stderr
    assert report.read_text() == "mine"
    assert str(report) in run("report", model, "-o", report, "--overwrite").stderr
    assert "30 nodes" in report.read_text(encoding="utf-8")
    assert sorted(tmp_path.iterdir()) == [model, report]


def test_the_command_takes_data_a_map_and_colours(tensor, tmp_path):
    model, report = tmp_path / "model.zarr", tmp_path / "report.html"
    tensor.save(model)
    assert "need DATA" in run("report", model, "-o", report, "--transpose").stderr
    data, airports = datasets.FOLDER / "airport_hours.zarr", datasets.FOLDER / "airports.csv"
    options = ["--positions", airports, "--node-data", airports, "--color-by", "state"]
    assert run("report", model, data, "-o", report, *options).exit_code == 0
    page = html.unescape(report.read_text(encoding="utf-8"))
    assert all(sentence in page for sentence in verdict(tensor.check(data)))
    _, mode = json.loads(re.search("const content = (.*)", page)[1])["modes"]
    assert mode["color_by"] == "state"
    assert mode["labels"][np.argmax(mode["y"])] == "SEA"


@pytest.mark.parametrize(
    ("estimator", "data"),
    [
        (SquareRootGraphicalModel(), datasets.airport_delays().iloc[:, :6].clip(upper=15)),
        (KroneckerSumGraphicalModel(), datasets.airport_hours()[:, :3, :4]),
    ],
    ids=["copula", "kronecker_sum"],
)
def test_a_report_shows_what_the_fit_decided_and_how_sure_it_is(estimator, data, tmp_path):
    model = clone(estimator).fit(data)
    write_report(model, tmp_path / "report.html", data=data)
    page = html.unescape((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert model.notes_
    assert all(note in page for note in model.notes_)
    assert f"effective samples</span> {model.effective_samples_:,.0f}" in page
    assert ("family</span> copula" in page) == hasattr(model, "family_")
    for column in ("stderr", "q_value"):
        assert f">{decimal(model.edges()[column][0])}</td>" in page
    assert "Does the model resemble the data?" in page


@pytest.mark.parametrize("name", ["sqr-1", "sylvester-1"])
def test_models_of_the_first_format_are_reported(name, tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / f"io/stored/{name}.zip", tmp_path / "model")
    model = load(tmp_path / "model")
    write_report(model, tmp_path / "report.html", color_by="module")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert f"{model.edges()['strength'][0]:+.3f}" in page


@pytest.mark.parametrize(
    ("output", "message"),
    [("model.zarr", "must end in .html"), ("a.html.gz", "must end"), ("no/a.html", "no folder")],
)
def test_the_output_is_checked_before_the_model_is_read(tmp_path, output, message):
    result = run("report", tmp_path / "absent.zarr", "-o", tmp_path / output, "--overwrite")
    assert result.exit_code == 1
    assert message in result.stderr


def test_a_failed_write_leaves_the_old_report(tensor, tmp_path, monkeypatch):
    def fill_the_disk(path, text, **_):
        path.write_bytes(b"half")
        raise OSError("No space left on device")

    tensor.save(tmp_path / "model.zarr")
    (report := tmp_path / "report.html").write_text("old")
    monkeypatch.setattr(Path, "write_text", fill_the_disk)
    assert "No space" in run("report", tmp_path / "model.zarr", "-o", report, "--overwrite").stderr
    assert report.read_text() == "old"


def test_the_demo_writes_a_new_report_each_time(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    *taken, report = (tmp_path / f"palm-dist-demo{end}.html" for end in ("", "-2", "-3"))
    for mine in taken:
        mine.write_text("mine")
    assert str(report) in run("demo").stdout
    assert "30 nodes" in report.read_text(encoding="utf-8")
    assert [mine.read_text() for mine in taken] == ["mine", "mine"]


def test_the_demo_works_in_a_folder_that_it_cannot_write_to(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (elsewhere := tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(elsewhere))
    monkeypatch.setattr("os.access", lambda path, *_, **__: path != ".")
    output = run("demo").stdout
    (report,) = elsewhere.rglob("*.html")
    assert str(report) in output
