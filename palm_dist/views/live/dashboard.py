"""The live dashboard of a notebook."""

import contextlib
import contextvars
import sys
import threading
import time
import uuid
from collections.abc import Iterator

from palm_dist.display.pages import render
from palm_dist.progress.events import Event, listening
from palm_dist.progress.terminal import progress_bar
from palm_dist.views.live.timeline import Timeline, record
from palm_dist.views.live.worker_load import LoadGauge

REFRESH_SECONDS = 0.5
EARLIER_JOBS = 4


@contextlib.contextmanager
def live_dashboard() -> Iterator[None]:
    """Show the fits and searches inside the `with` block as they run.

    In a notebook: the residual, objective and edges by pass, the time left, the workers' load and a
    link to dask's dashboard. It needs no extension. Elsewhere, this is `progress_bar`.
    """
    ipython = sys.modules.get("IPython")
    if not hasattr(ipython and ipython.get_ipython(), "kernel"):
        with progress_bar():
            yield
        return
    dashboard = Dashboard()
    # The fit blocks the kernel's thread, and one pass may take minutes, so another thread draws.
    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=[dashboard.keep_fresh], daemon=True).start()
    try:
        with listening(dashboard.hear):
            yield
    except BaseException as error:
        dashboard.end(f"stopped by {type(error).__name__}")
        raise
    dashboard.end("finished")


class Dashboard:
    """One output of a notebook, which is replaced at each refresh."""

    def __init__(self) -> None:
        self._jobs: list[Timeline] = []
        self._gauge, self._start, self._id = LoadGauge(), time.monotonic(), uuid.uuid4().hex
        self._ended, self._drawing = threading.Event(), threading.Lock()
        self._draw(is_update=False)

    def hear(self, event: Event) -> None:
        record(self._jobs, event, time.monotonic() - self._start)

    def keep_fresh(self) -> None:
        while not self._ended.wait(REFRESH_SECONDS):
            self._gauge.measure()  # outside the lock: a silent scheduler must not hold up `end`
            with self._drawing:
                if not self._ended.is_set():
                    self._draw()

    def end(self, ending: str) -> None:
        with self._drawing:
            self._ended.set()
            self._draw(ending)

    def _draw(self, ending: str = "", is_update: bool = True) -> None:
        from IPython.display import display

        now, jobs = time.monotonic() - self._start, self._jobs[-EARLIER_JOBS - 1 :]
        job = jobs.pop() if jobs else None
        page = render(
            "dashboard.html",
            earlier=jobs,
            job=job,
            charts=job.charts() if job else [],
            left=job.seconds_left(now) if job else None,
            elapsed=now,
            ending=ending,
            loads=self._gauge.loads,
            link=self._gauge.link,
        )
        text = f"{job.latest.job}: {job.latest.status}" if job else "Starting"
        bundle = {"text/html": page, "text/plain": text}
        display(bundle, raw=True, display_id=self._id, update=is_update)  # type: ignore[no-untyped-call]
