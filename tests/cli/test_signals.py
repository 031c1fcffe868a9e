import gc
import os
import signal
import sys
import time

import pytest
from click.testing import CliRunner

from palm_dist import datasets
from palm_dist.cli import main
from palm_dist.cli.signals import tidy_on_signals

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
@pytest.mark.parametrize("handling", [signal.SIG_DFL, signal.SIG_IGN])
def test_a_signal_ends_a_command_tidily_unless_it_is_ignored(
    tmp_path, monkeypatch, request, name, handling
):
    number = signal.Signals[name]
    before = signal.signal(number, handling)
    request.addfinalizer(lambda: signal.signal(number, before))
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(number))
    command = ["convert", f"{datasets.FOLDER}/airport_delays.csv", "-o", f"{tmp_path}/a.npy"]
    ending = CliRunner().invoke(main, command).exit_code, os.listdir(tmp_path)  # noqa: PTH208
    assert ending == ((0, ["a.npy"]) if handling is signal.SIG_IGN else (128 + number, []))
    assert signal.getsignal(number) is handling


class Finalised:
    def __init__(self, action):
        self.action = action

    def __del__(self):
        self.action()


def in_a_collection(action):
    def once(phase, _):
        gc.callbacks.remove(once)
        action()

    gc.callbacks.append(once)
    gc.collect(0)


@pytest.mark.parametrize("run", [Finalised, in_a_collection])
@pytest.mark.parametrize(
    ("name", "handling", "ending"),
    [
        ("SIGTERM", signal.SIG_DFL, SystemExit),
        ("SIGHUP", signal.SIG_DFL, SystemExit),
        ("SIGINT", signal.default_int_handler, KeyboardInterrupt),
    ],
)
def test_a_signal_is_heard_where_python_drops_exceptions(request, run, name, handling, ending):
    number = signal.Signals[name]
    before = signal.signal(number, handling)
    request.addfinalizer(lambda: signal.signal(number, before))
    with pytest.raises(ending) as ended, tidy_on_signals():
        run(lambda: signal.raise_signal(number))
        time.sleep(10)
    assert ending is KeyboardInterrupt or ended.value.code == 128 + number


def test_other_dropped_exceptions_are_still_reported(monkeypatch):
    reported = []
    monkeypatch.setattr(sys, "unraisablehook", lambda dropped: reported.append(dropped.exc_type))
    with tidy_on_signals():
        Finalised(lambda: 1 / 0)
    assert reported == [ZeroDivisionError]
