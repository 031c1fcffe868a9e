import os
import signal
import subprocess
import sys

import pytest

SCRIPT = """
import signal, sys, time
from palm_dist.cli.signals import tidy_on_signals

class Swallower:
    def __del__(self):
        signal.raise_signal(int(sys.argv[1]))

signal.signal(signal.SIGINT, signal.default_int_handler)
with tidy_on_signals():
    try:
        Swallower()
        time.sleep(30)
        print("ran on")
    finally:
        time.sleep(1.2)
        print("tidied")
"""


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_that_lands_in_a_finaliser_still_ends_the_command_tidily(number):
    command = [sys.executable, "-c", SCRIPT, str(int(number))]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout == "tidied\n"
    assert result.returncode != 0
    assert "Exception ignored" not in result.stderr
