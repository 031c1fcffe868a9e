"""Progress on standard error: a bar on a terminal, and now and then a line in a log."""

import contextlib
import contextvars
import sys
import threading
import time
from collections.abc import Callable, Iterator

from palm_dist.progress.timeline import Tracker, duration, tracking

LOG_SECONDS = 30.0  # often enough to show that a job lives, and seldom enough to read a day's log
_is_logging = contextvars.ContextVar("is_logging", default=False)


@contextlib.contextmanager
def progress_bar() -> Iterator[None]:
    """Show the progress of the work inside the `with` block on standard error.

    On a terminal that is a bar. Elsewhere, as in a batch job's log, it is a line every half minute.
    """
    with _bar() if sys.stderr.isatty() else progress_log():
        yield


@contextlib.contextmanager
def progress_log() -> Iterator[None]:
    """The lines of `progress_bar`, if standard error is no terminal."""
    if sys.stderr.isatty() or _is_logging.get():
        yield
        return
    start, token = time.monotonic(), _is_logging.set(True)

    def write() -> None:
        title, share, status = _state(tracker)
        parts = filter(None, ["" if share is None else f"{share:.0%}", status])
        line = ": ".join(filter(None, [title, ", ".join(parts)]))
        print(f"[{duration(time.monotonic() - start)}] {line}", file=sys.stderr, flush=True)

    try:
        with tracking() as tracker, repeating(write, LOG_SECONDS):
            yield
    finally:
        _is_logging.reset(token)


@contextlib.contextmanager
def repeating(action: Callable[[], None], seconds: float) -> Iterator[None]:
    """Call `action` from another thread: the work blocks this one, and a pass may take minutes."""
    is_over = threading.Event()

    def repeat() -> None:
        while not is_over.wait(seconds):
            action()

    threading.Thread(target=contextvars.copy_context().run, args=[repeat], daemon=True).start()
    try:
        yield
    finally:
        is_over.set()


@contextlib.contextmanager
def _bar() -> Iterator[None]:
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    start = time.monotonic()

    def row() -> Table:
        (title, share, status), table = _state(tracker), Table.grid(padding=(0, 1))
        bar = ProgressBar(None if share is None else 1, share or 0, width=16)
        table.add_row(Text(title), bar, Text(duration(time.monotonic() - start)), Text(status))
        return table

    with tracking() as tracker:
        console = Console(stderr=True)
        with Live(get_renderable=row, console=console, transient=True, redirect_stdout=False):
            yield


def _state(tracker: Tracker) -> tuple[str, float | None, str]:
    """What is running, how much of it is done, and its figures."""
    if not (timeline := tracker.running):
        return "Working", None, ""
    left = timeline.seconds_left(time.monotonic())
    parts = [timeline.status, "" if left is None else f"about {duration(left)} left"]
    return timeline.title, timeline.share, ", ".join(filter(None, parts))
