"""A fit on threads while other processes compete for the cores."""

import contextlib
import subprocess
import sys

from dask.system import CPU_COUNT

from benchmarks.harness import case, real_data, report, timed
from palm_dist import SylvesterGraphicalModel, open_source


@contextlib.contextmanager
def rivals(count):
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            rival = stack.enter_context(subprocess.Popen([sys.executable, "-Sc", "while 1: pass"]))
            stack.callback(rival.kill)
        yield


@case
def eeg(_):
    """With r rivals to a core, a fair share of the machine makes a fit 1 + r times as slow.

    Leave OPENBLAS_THREAD_TIMEOUT unset, as users do.
    """
    X = open_source(real_data("eeg.zarr")).read()
    model = SylvesterGraphicalModel(rescale=False)
    alone = timed(lambda: model.fit(X), repeats=2)[0]
    for per_core in (1, 10):
        with rivals(per_core * CPU_COUNT):
            seconds = timed(lambda: model.fit(X), repeats=1)[0]
        report(f"{per_core} rival(s) to a core", seconds=seconds, slowed_by=seconds / alone)
