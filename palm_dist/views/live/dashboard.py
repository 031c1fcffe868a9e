"""The live dashboard of a notebook."""

import contextlib
import sys
import threading
import time
import uuid
from collections.abc import Iterator

from palm_dist.display.charts import Chart, line_chart
from palm_dist.display.pages import render
from palm_dist.progress.terminal import progress_bar, repeating
from palm_dist.progress.timeline import FINISHED, Timeline, Tracker, stopped_by, tracking
from palm_dist.views.live.worker_load import LoadGauge

REFRESH_SECONDS = 0.5
STALE_SECONDS = 5  # without a refresh, the card says so by itself
EARLIER_JOBS = 4


@contextlib.contextmanager
def live_dashboard() -> Iterator[None]:
    """Show the fits and searches inside the `with` block as they run.

    In a notebook: the residual, objective and edges by step, the time left, the workers' load and a
    link to dask's dashboard. It needs no extension. Elsewhere, this is `progress_bar`.
    """
    ipython = sys.modules.get("IPython")
    if not hasattr(ipython and ipython.get_ipython(), "kernel"):
        with progress_bar():
            yield
        return
    with tracking() as tracker:
        dashboard = Dashboard(tracker)
        try:
            with repeating(dashboard.refresh, REFRESH_SECONDS):
                yield
        except BaseException as error:
            dashboard.end(stopped_by(error))
            raise
        dashboard.end(FINISHED)


class Dashboard:
    """Two outputs of a notebook: a card that is replaced at each refresh, and a link above it.

    The link stays as it is, since a click on something that is being replaced is lost.
    """

    def __init__(self, tracker: Tracker) -> None:
        self._tracker, self._gauge, self._id = tracker, LoadGauge(), uuid.uuid4().hex
        self._drawing, self._has_ended = threading.Lock(), False
        self._shown: dict[str, str] = {}
        self._draw()

    def refresh(self) -> None:
        self._gauge.measure()  # outside the lock: a silent scheduler must not hold up `end`
        with self._drawing:
            if not self._has_ended:
                self._draw()

    def end(self, ending: str) -> None:
        with self._drawing:
            self._has_ended, timelines = True, self._tracker.timelines
            if running := self._tracker.running:
                running.end(ending, time.monotonic())
            # An error that came after the last job is not that job's.
            is_told = timelines and ending in (FINISHED, timelines[-1].ending)
            self._draw("" if is_told else ending)

    def _draw(self, block_ending: str = "") -> None:
        link = None if self._has_ended else self._gauge.link  # its cluster may close next
        self._show("link", render("dashboard_link.html", link=link), link or "")
        earlier = self._tracker.timelines[-EARLIER_JOBS - 1 :]
        last = earlier.pop() if earlier else None
        page = render(
            "dashboard.html",
            earlier=earlier,
            last=last,
            charts=charts_of(last) if last else [],
            now=time.monotonic(),
            clock=time.strftime("%Y-%m-%d %H:%M:%S %Z"),
            stale_seconds=STALE_SECONDS,
            has_ended=self._has_ended,
            block_ending=block_ending,
            loads=[] if self._has_ended else self._gauge.loads,
        )
        self._show("card", page, f"{last.title}: {last.ending or last.status}" if last else "")

    def _show(self, output: str, page: str, text: str) -> None:
        from IPython.display import display

        if page != self._shown.get(output):
            bundle, name = {"text/html": page, "text/plain": text}, f"{self._id}-{output}"
            display(bundle, raw=True, display_id=name, update=output in self._shown)  # type: ignore[no-untyped-call]
            self._shown[output] = page


def charts_of(timeline: Timeline) -> list[Chart | None]:
    """The figures of its steps; or, if they have none, the count of its present stage."""
    steps, charts = timeline.steps[:], []  # the fit's thread goes on appending
    for name in ("residual", "objective", "edges"):
        values = [value for _, e in steps if (value := getattr(e, name)) not in (None, ())]
        counts = range(1, len(values) + 1)
        charts.append(line_chart(name, "step", counts, values, log_y=name == "residual"))
    if any(charts) or not steps:
        return charts
    unit = steps[-1][1].unit
    alike = [(time - timeline.start, event.done) for time, event in steps if event.unit == unit]
    return [line_chart(f"{unit} count", "seconds", *zip(*alike, strict=True))]
