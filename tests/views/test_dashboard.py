"""The live dashboard's parts. `test_jupyterlab.py` watches it run."""

import re
import threading

import dask
import distributed
import pytest

from palm_dist import InputError, live_dashboard
from palm_dist.display.charts import BOTTOM, MOST_POINTS, TOP, line_chart
from palm_dist.progress.events import Event, emit
from palm_dist.progress.timeline import fall_short, job
from palm_dist.views.live.worker_load import Load, LoadGauge, _few


def after_pass(number, residual):
    return Event("fit", "pass", number, None, residual, 1e-6, 1 / number, (number, 2 * number))


def endings(card):
    return re.findall(r'class="ending[^>]*>([^<]*)', card)


def test_a_chart_is_to_scale_and_skips_what_it_cannot_draw():
    chart = line_chart("", "", range(5), [1, 1e-2, 0, float("nan"), 1e-4], log_y=True)
    assert [y for _, y in chart.lines[0]] == [TOP, (TOP + BOTTOM) / 2, BOTTOM]
    assert (chart.x_ends, chart.y_ends) == (["0", "4"], ["0.0001", "1"])
    assert len(line_chart("", "", range(5000), range(5000)).lines[0]) == MOST_POINTS


def test_each_job_shows_its_own_ending(outputs):
    with pytest.raises(KeyboardInterrupt), live_dashboard():
        with job("fit"):
            emit(after_pass(4, 1e-3))
        with job("fit"):
            fall_short("did not converge")
        with job("search"):
            raise KeyboardInterrupt
    card = outputs["card"][-1]
    assert endings(card) == ["finished", "did not converge", "stopped by KeyboardInterrupt"]
    assert "pass 4, residual 1.0e-03, edges 4 + 8" in card
    assert "no longer updating" in outputs["card"][0]
    assert "no longer updating" not in card


def test_an_error_between_jobs_is_not_shown_on_the_last_one(outputs):
    with pytest.raises(InputError), live_dashboard():
        with job("fit"):
            emit(after_pass(4, 1e-3))
        raise InputError
    assert endings(outputs["card"][-1]) == ["finished", "stopped by InputError"]
    assert outputs["card"][-1].count("<polyline") == 4  # residual, objective, two modes' edges


def test_the_link_is_sent_once_and_withdrawn_at_the_end(outputs, monkeypatch):
    measured = threading.Semaphore(0)

    def measure(gauge):
        gauge.link = "/proxy/1/status"
        measured.release()

    monkeypatch.setattr(LoadGauge, "measure", measure)
    monkeypatch.setattr("palm_dist.views.live.dashboard.REFRESH_SECONDS", 0.001)
    with live_dashboard():
        assert all(measured.acquire(timeout=60) for _ in range(5))
    assert ["/proxy/1/status" in page for page in outputs["link"]] == [False, True, False]


def test_outside_a_notebook_it_is_the_progress_bar(monkeypatch, capsys):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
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
        # As if it served one, behind JupyterHub.
        client.cluster.scheduler.http_application.applications.append(None)
        gauge = LoadGauge()
        with dask.config.set({"distributed.dashboard.link": "/user/me/proxy/{port}/status"}):
            gauge.measure()
        assert re.fullmatch(r"/user/me/proxy/\d+/status", gauge.link)
    gauge.measure()
    assert gauge.link is None
    assert [load.name for load in gauge.loads] == ["this process"]


def test_a_large_cluster_is_summed_into_a_few_rows():
    rows = _few([Load(str(k), 2, 1.0, k, 100) for k in range(50)])
    assert [row.name for row in rows] == [*map(str, range(49, 42, -1)), "43 others"]
    assert (rows[-1].threads, rows[-1].busy) == (86, 0.5)
