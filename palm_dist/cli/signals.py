"""End a command tidily on Ctrl-C, on `kill` and when its terminal closes."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator

REPEAT_SECONDS = 0.5


@contextlib.contextmanager
def tidy_on_signals() -> Iterator[None]:
    """Have each of them unwind the `with` block, so that no job is left behind.

    Python drops an exception that lands in a finaliser, as do some imports. So the exception is
    raised again and again, until the block is seen to unwind.
    """
    with contextlib.ExitStack() as stack:

        def end(number: int, _: object) -> None:
            ending = KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)

            def insist(*_: object) -> None:
                if not _is_unwinding():
                    raise ending

            signal.signal(signal.SIGALRM, insist)
            signal.setitimer(signal.ITIMER_REAL, REPEAT_SECONDS, REPEAT_SECONDS)
            stack.callback(signal.setitimer, signal.ITIMER_REAL, 0)
            stack.callback(setattr, sys, "unraisablehook", sys.unraisablehook)
            sys.unraisablehook = lambda _: None
            stack.callback(_end_as, ending)
            raise ending

        if os.name == "posix" and threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                # Under nohup a signal is ignored, and stays so.
                if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
                    stack.callback(signal.signal, number, signal.signal(number, end))
        yield


def _end_as(ending: BaseException) -> None:
    """An interrupted import can turn the exception into another, which would print a traceback."""
    raise ending


def _is_unwinding() -> bool:
    error = sys.exception()
    while error is not None and not isinstance(error, KeyboardInterrupt | SystemExit):
        error = error.__context__
    return error is not None
