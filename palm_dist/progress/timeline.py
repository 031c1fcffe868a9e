"""Events, sorted into the jobs that sent them, with how far each whole job has come."""

import contextlib
import time
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field

from palm_dist.progress.events import Event, listening

FINISHED = "finished"
NEARLY_ALL = 0.99  # a job that still runs is not shown as done


@dataclass
class Timeline:
    """One fit or search, or else a run of events of one kind. Times are `time.monotonic()`.

    Attributes
    ----------
    share
        How much of the whole job is done. It never falls, and is None until it is known.
    span
        The shares between which the present stage lies.
    ending
        Empty while the job runs.
    """

    title: str
    start: float
    is_declared: bool = False
    steps: list[tuple[float, Event]] = field(default_factory=list)
    share: float | None = None
    span: tuple[float, float] = (0.0, 1.0)
    ending: str = ""
    stop: float | None = None
    _first: tuple[float, float] | None = None  # the time and the share, as first known
    _latest: float = 0.0  # when the share last rose

    @property
    def status(self) -> str:
        if not self.steps:
            return ""
        event = self.steps[-1][1]
        return event.status if event.job == self.title else f"{event.job}, {event.status}"

    def add(self, event: Event, now: float) -> None:
        self.steps.append((now, event))
        if event.share_done is not None:
            self.reach(event.share_done, now)

    def reach(self, share_of_stage: float, now: float) -> None:
        low, high = self.span
        self.advance(low + share_of_stage * (high - low), now)

    def advance(self, share: float, now: float) -> None:
        share = min(share, NEARLY_ALL) if self.is_declared else share
        if self.share is None or share > self.share:
            self.share, self._latest, self._first = share, now, self._first or (now, share)

    def end(self, ending: str, now: float) -> None:
        self.ending, self.stop = self.ending or ending, now
        if self.ending == FINISHED:
            self.share = 1.0

    def elapsed(self, now: float) -> float:
        return (now if self.stop is None else self.stop) - self.start

    def seconds_left(self, now: float) -> float | None:
        """At the pace since the first measured step; a resumed job starts part of the way."""
        if self.ending or self.share is None or self._first is None or self.share <= self._first[1]:
            return None
        since, origin = self._first
        pace = (self._latest - since) / (self.share - origin)
        left = pace * (1 - self.share) - (now - self._latest)
        return left if left > 0 else None


class Tracker:
    """The timelines of the work inside a `tracking` block, oldest first."""

    def __init__(self) -> None:
        self.timelines: list[Timeline] = []

    @property
    def running(self) -> Timeline | None:
        return self.timelines[-1] if self.timelines and self.timelines[-1].stop is None else None

    def begin(self, title: str, now: float, is_declared: bool = False) -> Timeline:
        if previous := self.running:
            previous.end(FINISHED, now)
        self.timelines.append(Timeline(title, now, is_declared))
        return self.timelines[-1]

    def hear(self, event: Event) -> None:
        timeline, now = self.running, time.monotonic()
        if not timeline or not (timeline.is_declared or _follows(timeline.steps[-1][1], event)):
            timeline = self.begin(event.job, now)
        timeline.add(event, now)


_tracker: ContextVar[Tracker | None] = ContextVar("tracker", default=None)


@contextlib.contextmanager
def tracking() -> Iterator[Tracker]:
    """A block inside another shares its tracker."""
    if tracker := _tracker.get():
        yield tracker
        return
    token = _tracker.set(tracker := Tracker())
    try:
        with listening(tracker.hear):
            yield tracker
    finally:
        _tracker.reset(token)


@contextlib.contextmanager
def job(title: str) -> Iterator[None]:
    """The work inside is shown as one, with one bar. A job inside another is a part of that."""
    if not (tracker := _tracker.get()) or _declared():
        yield
        return
    timeline = tracker.begin(title, time.monotonic(), is_declared=True)
    try:
        yield
    except BaseException as error:
        timeline.ending = stopped_by(error)
        raise
    finally:
        timeline.end(FINISHED, time.monotonic())


@contextlib.contextmanager
def stage(portion: float) -> Iterator[None]:
    """The work inside should take `portion` of what is left of the job, or of the outer stage.

    Portions are rough measurements on typical data. They move the bar, and nothing else.
    """
    if not (timeline := _declared()):
        yield
        return
    (_, outer), low = timeline.span, timeline.share or 0.0
    high = low + portion * (outer - low)
    timeline.span = (low, high)
    timeline.advance(low, time.monotonic())
    try:
        yield
        timeline.advance(high, time.monotonic())
    finally:
        timeline.span = (timeline.share or low, outer)


def reach(share: float) -> None:
    """Say that `share` of the present stage is done, where no event says so."""
    if timeline := _declared():
        timeline.reach(share, time.monotonic())


def fall_short(ending: str) -> None:
    """Let the running job end with these words, and not as finished."""
    if timeline := _declared():
        timeline.ending = ending


def stopped_by(error: BaseException) -> str:
    return f"stopped by {type(error).__name__}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def _declared() -> Timeline | None:
    running = tracker.running if (tracker := _tracker.get()) else None
    return running if running and running.is_declared else None


def _follows(last: Event, event: Event) -> bool:
    return (event.job, event.unit) == (last.job, last.unit) and event.done >= last.done
