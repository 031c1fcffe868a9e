"""A progress bar for the terminal."""

import contextlib
import sys
from collections.abc import Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn

from palm_dist.progress.events import Event, listening


@contextlib.contextmanager
def progress_bar() -> Iterator[None]:
    """Show the progress of the work inside the `with` block, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    display = Progress(
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=16),
        TextColumn("{task.fields[status]}", markup=False),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    row: TaskID = display.add_task("Starting", total=None, status="")

    def show(event: Event) -> None:
        share = event.share_done
        total = None if share is None else 1.0
        display.update(
            row, description=event.job, completed=share, total=total, status=event.status
        )

    with display, listening(show):
        yield
