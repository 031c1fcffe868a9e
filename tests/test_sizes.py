"""Absurd sizes are refused at once, in a process that could not hold them if it tried."""

import subprocess
import sys

import pytest

SCRIPT = """
import resource, sys, time
import numpy as np, psutil
from palm_dist import *
from palm_dist.cli import main

def command(line):
    main(line.split(), standalone_mode=False)

tensor = SylvesterGraphicalModel.from_parameters([ar1_factor(3), ar1_factor(4)])
large = SylvesterGraphicalModel.from_parameters([ar1_factor(100)] * 3)
table = SquareRootGraphicalModel.from_parameters(-np.eye(3), np.zeros(3), "gaussian")
X = tensor.sample(30, 0)
large.save("large.zarr")
cap = psutil.Process().memory_info().vms + 2**30
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for request in sys.argv[1:]:
    start = time.process_time()
    try:
        eval(request)
    except Exception as error:
        print(type(error).__name__, time.process_time() - start < 5, error, flush=True)
    else:
        print("accepted")
"""
REQUESTS = [
    "tensor.sample(10**10)",
    "tensor.sample(10**10, lazy=True)",
    "large.sample(10**6)",
    "large.sample(10**8, lazy=True)",
    "table.sample(10**13)",
    "table.sample(burn_in=10**10)",
    "table.sample(2, thinning=10**10)",
    "tensor.forecast(X[:, :2], steps=10**9)",
    "AlphaSearch(tensor, alphas=10**9).fit(X)",
    "AlphaSearch(tensor, 'cv', cv=10**9).fit(X)",
    "AlphaSearch(tensor, 'stars', n_subsamples=10**9).fit(X)",
    "windows(X, 10**9)",
    "ar1_factor(10**6)",
    "random_sparse_factor(10**6)",
    "simulate_convection_diffusion(10**12, (9, 9), 1, 1)",
    "simulate_solar_movies(10**9)",
    "tensor.backtest(X[:, 0], steps=10**9)",
    "command('sample large.zarr -n 10000000000 -o draws.zarr')",
]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_each_gets_a_refusal(tmp_path):
    command = [sys.executable, "-c", SCRIPT, *REQUESTS]
    answers = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=60).splitlines()
    for request, answer in zip(REQUESTS, answers, strict=True):
        assert answer.startswith(
            ("InputError True", "ResourceError True", "ClickException True")
        ), (request, answer)
