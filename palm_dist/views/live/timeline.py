"""Events, sorted into the jobs that sent them."""

from dataclasses import dataclass

from palm_dist.display.charts import Chart, line_chart
from palm_dist.progress.events import Event


@dataclass
class Timeline:
    """The events of one fit or search, each with its time in seconds."""

    start: float
    steps: list[tuple[float, Event]]

    @property
    def latest(self) -> Event:
        return self.steps[-1][1]

    @property
    def elapsed(self) -> float:
        return self.steps[-1][0] - self.start

    def goes_on_with(self, event: Event) -> bool:
        """A count that falls, or a residual that is no longer known, starts another job."""
        last = self.latest
        is_same_kind = (event.job, event.unit) == (last.job, last.unit)
        is_restart = event.done < last.done or (
            event.residual is None and last.residual is not None
        )
        return is_same_kind and not is_restart

    def seconds_left(self, now: float) -> float | None:
        """At the pace since the first measured step; a resumed job starts part of the way."""
        then, share = self.steps[-1][0], self.latest.share_done
        since, first = next(
            (step for step in self.steps if step[1].share_done is not None), (0, None)
        )
        if first is None or share is None or share <= (origin := first.share_done or 0.0):
            return None
        left = (then - since) * (1 - share) / (share - origin) - (now - then)
        return left if left > 0 else None

    def charts(self) -> list[Chart | None]:
        steps, unit = self.steps[:], self.latest.unit  # the fit's thread goes on appending
        charts = []
        for name in ("residual", "objective", "edges"):
            known = [event for _, event in steps if getattr(event, name) not in (None, ())]
            counts, values = [e.done for e in known], [getattr(e, name) for e in known]
            charts.append(line_chart(name, unit, counts, values, log_y=name == "residual"))
        if any(charts):
            return charts
        seconds = [time - self.start for time, _ in steps]
        return [line_chart(f"{unit} count", "seconds", seconds, [e.done for _, e in steps])]


def record(jobs: list[Timeline], event: Event, now: float) -> None:
    """Add `event` to the last of `jobs`, or to a new one. Times count from zero."""
    if jobs and jobs[-1].goes_on_with(event):
        jobs[-1].steps.append((now, event))
    else:
        jobs.append(Timeline(jobs[-1].steps[-1][0] if jobs else 0.0, [(now, event)]))
