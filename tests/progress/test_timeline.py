import sys
import threading

import pytest

from palm_dist import progress_bar
from palm_dist.progress.events import Event, emit
from palm_dist.progress.timeline import NEARLY_ALL, Timeline, job, stage, tracking


def after_pass(number, residual):
    return Event("fit", "pass", number, None, residual, 1e-6)


def timeline_of(*events):
    """One event every ten seconds."""
    timeline = Timeline("fit", 0.0)
    for count, event in enumerate(events, 1):
        timeline.add(event, 10.0 * count)
    return timeline


def test_the_time_left_follows_the_pace():
    fit = timeline_of(after_pass(7, 1e-2), after_pass(8, 1e-3))
    assert fit.seconds_left(now=24) == pytest.approx(26)
    assert fit.seconds_left(now=99) is None
    blocks = timeline_of(*(Event("fit", "node block", done, 10) for done in (1, 2, 3)))
    assert blocks.seconds_left(now=30) == pytest.approx(70)


@pytest.mark.parametrize("residuals", [[None], [1e-2], [1e-2, 1e-1]])
def test_no_time_left_is_made_up(residuals):
    fit = timeline_of(*(after_pass(n, residual) for n, residual in enumerate(residuals, 1)))
    assert fit.seconds_left(now=21) is None


def test_stages_share_one_bar_that_never_falls():
    shares = []

    def count_to_two():
        for done in (1, 2):
            emit(Event("part", "task", done, 2))
            shares.append(tracker.running.share)

    with tracking() as tracker, job("whole"):
        with stage(0.2), job("inner"):
            count_to_two()
        with stage(0.5):
            with stage(0.25):
                count_to_two()
            count_to_two()
        count_to_two()
    assert shares == pytest.approx([0.1, 0.2, 0.25, 0.3, 0.45, 0.6, 0.8, NEARLY_ALL])
    assert [(t.title, t.share, t.ending) for t in tracker.timelines] == [("whole", 1, "finished")]


def test_events_outside_any_job_are_grouped_by_their_kind():
    with tracking() as tracker:
        for done in (1, 2, 1):
            emit(Event("Sampling", "chain", done, 2))
    assert [len(timeline.steps) for timeline in tracker.timelines] == [2, 1]


def test_a_log_gets_lines_even_while_no_event_comes(monkeypatch, capsys):
    lines, enough = [], threading.Event()

    def write(text):
        lines.extend([text] * ("fit" in text and "pass 3" in text))
        if len(lines) > 1:
            enough.set()

    with progress_bar():
        emit(after_pass(1, 1.0))
    assert capsys.readouterr().err == ""
    monkeypatch.setattr("palm_dist.progress.terminal.LOG_SECONDS", 0.01)
    monkeypatch.setattr(sys.stderr, "write", write)
    with progress_bar(), progress_bar(), job("fit"):
        emit(after_pass(3, 1e-3))
        assert enough.wait(60)
    assert lines[1].endswith("s] fit: 50%, pass 3, residual 1.0e-03")
