import os
import signal

import pytest
from click.testing import CliRunner

from palm_dist import datasets
from palm_dist.cli import main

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
