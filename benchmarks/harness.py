"""What every benchmark shares: timing, the machine's limits, and one way to print a figure.

A benchmark module marks its cases with `@case`; `python -m benchmarks NAME...` runs them.
"""

import functools
import time
from pathlib import Path

import numpy as np

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"
# Each runs in the environment of another library, so none is imported.
PEER_SCRIPTS = Path(__file__).parent / "peers"
CASES = {}


class Skip(Exception):
    """A case cannot run here; the message says why."""


def case(function):
    """Register `function(scratch_folder)` as `module.function`."""
    CASES[f"{function.__module__.rpartition('.')[2]}.{function.__name__}"] = function
    return function


def real_data(name):
    if not (SHARED_DATA / name).exists():
        raise Skip(f"{name} is not in ../shared/data")
    return SHARED_DATA / name


def timed(function, repeats=3):
    """The best of `repeats` wall times, and the last result."""
    best = np.inf
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        best = min(best, time.perf_counter() - start)
    return best, result


@functools.cache
def matmul_rate():
    """Floating-point operations per second of a large float64 product on all cores."""
    matrix = np.random.default_rng(0).standard_normal((2000, 2000))
    return 2 * 2000**3 / timed(lambda: matrix @ matrix, repeats=5)[0]


def report(name, **figures):
    """Print one row: a case's name and its figures."""
    cells = (
        f"{key.replace('_', ' ')} {f'{value:.3g}' if isinstance(value, float) else value}"
        for key, value in figures.items()
    )
    print(f"  {name:<46} {' | '.join(cells)}", flush=True)
