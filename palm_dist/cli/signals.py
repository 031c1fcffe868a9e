"""End a command on `kill`, and when its terminal closes, as tidily as on Ctrl-C."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator
from typing import NoReturn

# Time for the main thread to leave the code that lost a signal.
RESEND_SECONDS = 0.1


class _Signalled(SystemExit):
    def __init__(self, number: int) -> None:
        super().__init__(128 + number)
        self.number = number


@contextlib.contextmanager
def tidy_on_signals() -> Iterator[None]:
    """Have each of them unwind the `with` block, so that no job or draft is left behind."""
    with contextlib.ExitStack() as stack:
        if os.name == "posix" and threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) is signal.SIG_DFL:  # under nohup it stays ignored
                    signal.signal(number, _unwind)
                    stack.callback(signal.signal, number, signal.SIG_DFL)
            _resend_lost_signals(stack)
        yield


def _unwind(number: int, _: object) -> NoReturn:
    raise _Signalled(number)


def _resend_lost_signals(stack: contextlib.ExitStack) -> None:
    """Python drops what a handler raises in a finaliser, or in dask's garbage collection hook."""
    report, main_thread = sys.unraisablehook, threading.get_ident()

    def resend(dropped: "sys.UnraisableHookArgs") -> None:
        if not isinstance(error := dropped.exc_value, _Signalled | KeyboardInterrupt):
            report(dropped)
            return
        number = error.number if isinstance(error, _Signalled) else signal.SIGINT
        timer = threading.Timer(RESEND_SECONDS, signal.pthread_kill, (main_thread, number))
        stack.callback(timer.cancel)
        timer.start()

    sys.unraisablehook = resend
    stack.callback(setattr, sys, "unraisablehook", report)
