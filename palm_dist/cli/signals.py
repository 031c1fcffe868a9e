"""End a command on `kill`, and when its terminal closes, as tidily as on Ctrl-C."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def tidy_on_signals() -> Iterator[None]:
    """Have each of them unwind the `with` block, so that no job or draft is left behind."""
    with contextlib.ExitStack() as stack:
        if os.name == "posix" and threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) is signal.SIG_DFL:  # under nohup it stays ignored
                    signal.signal(number, lambda received, _: sys.exit(128 + received))
                    stack.callback(signal.signal, number, signal.SIG_DFL)
        yield
