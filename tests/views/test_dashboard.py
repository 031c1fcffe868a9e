"""The live dashboard's parts. `test_jupyterlab.py` watches it run."""

import sys
import types

import distributed
import pytest

from palm_dist import live_dashboard
from palm_dist.display.charts import BOTTOM, MOST_POINTS, TOP, line_chart
from palm_dist.progress.events import Event, emit
from palm_dist.views.live.timeline import record
from palm_dist.views.live.worker_load import Load, LoadGauge, _few


def after_pass(number, residual):
    return Event("fit", "pass", number, None, residual, 1e-6, 1 / number, (number, 2 * number))


def jobs_of(*events):
    """One event every ten seconds."""
    jobs = []
    for count, event in enumerate(events, 1):
        record(jobs, event, 10.0 * count)
    return jobs


@pytest.fixture
def outputs(monkeypatch):
    """What a notebook would be sent."""
    pages, shell = [], types.SimpleNamespace(kernel=object())
    monkeypatch.setattr("IPython.get_ipython", lambda: shell)
    monkeypatch.setattr(
        "IPython.display.display", lambda data, **_: pages.append(data["text/html"])
    )
    return pages


def test_the_time_left_follows_the_pace():
    (fit,) = jobs_of(after_pass(7, 1e-2), after_pass(8, 1e-3))
    assert fit.seconds_left(now=24) == pytest.approx(26)
    assert fit.seconds_left(now=99) is None
    (blocks,) = jobs_of(*(Event("fit", "node block", done, 10) for done in (1, 2, 3)))
    assert blocks.seconds_left(now=30) == pytest.approx(70)


@pytest.mark.parametrize("residuals", [[None], [1e-2], [1e-2, 1e-1]])
def test_no_time_left_is_made_up(residuals):
    (fit,) = jobs_of(*(after_pass(n, residual) for n, residual in enumerate(residuals, 1)))
    assert fit.seconds_left(now=21) is None


def test_each_fit_is_its_own_job():
    jobs = jobs_of(Event("search", "fit", 3, 3), *[after_pass(1, 1.0), after_pass(2, 0.1)] * 2)
    assert [(len(job.steps), job.elapsed) for job in jobs] == [(1, 10), (2, 20), (2, 20)]
    assert [len(chart.lines) for chart in jobs[-1].charts()] == [1, 1, 2]


def test_a_chart_is_to_scale_and_skips_what_it_cannot_draw():
    chart = line_chart("", "", range(5), [1, 1e-2, 0, float("nan"), 1e-4], log_y=True)
    assert [y for _, y in chart.lines[0]] == [TOP, (TOP + BOTTOM) / 2, BOTTOM]
    assert (chart.x_ends, chart.y_ends) == (["0", "4"], ["0.0001", "1"])
    assert len(line_chart("", "", range(5000), range(5000)).lines[0]) == MOST_POINTS


def test_an_error_passes_through_and_is_shown(outputs):
    with pytest.raises(KeyboardInterrupt), live_dashboard():
        emit(after_pass(4, 1e-3))
        raise KeyboardInterrupt
    assert "stopped by KeyboardInterrupt" in outputs[-1]
    assert "pass 4, residual 1.0e-03, edges 4 + 8" in outputs[-1]


def test_outside_a_notebook_it_is_the_progress_bar(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with live_dashboard():
        emit(after_pass(4, 1e-3))
    assert "pass 4" in capsys.readouterr().err


def test_the_gauge_follows_the_client_and_links_only_to_a_real_dashboard():
    gauge = LoadGauge()
    options = {"host": "127.0.0.1", "protocol": "tcp", "processes": False, "n_workers": 2}
    options |= {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with distributed.Client(threads_per_worker=1, **options) as client:
        gauge.measure()
        assert {load.name: load.threads for load in gauge.loads} == client.nthreads()
        assert gauge.link is None
    gauge.measure()
    assert [load.name for load in gauge.loads] == ["this process"]


def test_a_large_cluster_is_summed_into_a_few_rows():
    rows = _few([Load(str(k), 2, 1.0, k, 100) for k in range(50)])
    assert [row.name for row in rows] == [*map(str, range(49, 42, -1)), "43 others"]
    assert (rows[-1].threads, rows[-1].busy) == (86, 0.5)
