"""How many cores other processes have lately left to this one."""

import time
from typing import NamedTuple

import psutil

# The system counts idle time in hundredths of a second, so a shorter look would be mostly noise.
_SHORTEST_LOOK = 0.1
# A core that others use for less than this share of the time still counts as free.
_TOLERATED_USE = 0.3


class _Reading(NamedTuple):
    clock: float
    free_seconds: float  # of all the cores: idle, or spent on this process


def _read() -> _Reading:
    process, times = psutil.Process(), psutil.cpu_times(percpu=True)
    allowed = process.cpu_affinity() if hasattr(process, "cpu_affinity") else range(len(times))
    if max(allowed) < len(times):  # some containers number their cores anew
        times = [times[core] for core in allowed]
    idle = sum(core.idle + getattr(core, "iowait", 0.0) for core in times)
    return _Reading(time.monotonic(), idle + time.process_time())


_last, _free = _read(), 1


def free_cores() -> int:
    """The average since the last look, and at least 1."""
    global _last, _free
    if time.monotonic() - _last.clock >= _SHORTEST_LOOK:
        before, _last = _last, _read()
        cores = (_last.free_seconds - before.free_seconds) / (_last.clock - before.clock)
        _free = max(1, int(cores + _TOLERATED_USE))
    return _free
