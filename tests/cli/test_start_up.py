"""A command loads only what it needs."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from palm_dist import SquareRootGraphicalModel, SylvesterGraphicalModel, datasets
from palm_dist.cluster.start_up import defer_import
from palm_dist.loading import load_graphs

SCRIPT = """
import sys
from palm_dist.cli import main
for command in sys.argv[1:]:
    main(command.split("|"), standalone_mode=False)
print(*sys.modules)
"""


def loaded_by(*commands):
    output = subprocess.check_output([sys.executable, "-c", SCRIPT, *commands], text=True)
    return set(output.splitlines()[-1].split())


def test_a_fit_needs_no_scipy_stats_and_its_edges_no_solver(tmp_path):
    data, model = datasets.FOLDER / "airport_delays.csv", tmp_path / "model.zarr"
    assert "scipy.stats.distributions" not in loaded_by(f"fit|sqr|{data}|-o|{model}")
    unwanted = {
        "numba",
        "dask.array",
        "distributed",
        "sklearn",
        "palm_dist.engine",
        "palm_dist.sqr",
    }
    assert not unwanted & loaded_by(f"edges|{model}", f"nodes|{model}")


@pytest.mark.parametrize("kind", ["table", "tensor", "empty"])
def test_the_stored_graphs_are_the_models(kind, tmp_path):
    if kind == "tensor":
        model = SylvesterGraphicalModel().fit(datasets.airport_hours()[:, :3, :4])
    else:
        alpha = 1 if kind == "empty" else 0.2
        model = SquareRootGraphicalModel("gaussian", alpha).fit(np.log1p(datasets.airport_delays()))
    model.save(tmp_path / "model.zarr")
    stored = load_graphs(tmp_path / "model.zarr")._chosen_graphs(None, None)
    for ours, theirs in zip(stored, model._graphs(), strict=True):
        pd.testing.assert_frame_equal(ours.edges, theirs.edges, check_exact=True)
        assert (ours.mode, ours.name, ours.labels) == (theirs.mode, theirs.name, theirs.labels)


def test_a_deferred_module_loads_when_it_is_used(tmp_path, monkeypatch):
    (tmp_path / "slow_to_load.py").write_text("ANSWER = 42")
    monkeypatch.syspath_prepend(tmp_path)
    defer_import("slow_to_load")
    import slow_to_load

    assert not hasattr(slow_to_load, "__file__")
    assert slow_to_load.ANSWER == 42
    assert hasattr(sys.modules.pop("slow_to_load"), "__file__")
