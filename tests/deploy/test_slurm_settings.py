import json
from pathlib import Path

import pytest

import palm_dist
from palm_dist import InputError, ResourceError
from palm_dist.cluster.slurm_settings import SlurmSettings

EXAMPLE = Path(__file__).parents[2] / "deploy" / "slurm" / "slurm.toml"
LEAST = {"jobs": 2, "cores": 4, "memory": "8GB", "walltime": "1-02:03:04"}


def read(folder, **changes):
    lines = [f"{key} = {json.dumps(v)}" for key, v in (LEAST | changes).items() if v is not None]
    (folder / "slurm.toml").write_text("\r\n".join(lines), encoding="utf-8-sig")
    return SlurmSettings.read(folder / "slurm.toml")


def test_workers_leave_shortly_before_the_wall_time(tmp_path):
    assert read(tmp_path).wall_seconds == 93784
    assert 50 * 60 < SlurmSettings.read(EXAMPLE).lifetime_seconds < 58 * 60


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"core": 4}, "no key 'core'"),
        ({"memory": None}, "must give memory"),
        ({"memory": 16}, "memory must be text"),
        ({"memory": "16"}, "needs at least 400 MB"),
        ({"memory": "plenty"}, 'memory must be like "16GB"'),
        ({"jobs": 0}, "jobs must be a whole number from 1"),
        ({"setup": "module load python"}, "setup must be a list"),
        ({"processes": 3}, "cannot share 4 cores"),
        ({"walltime": "01:00:00\nreboot"}, "walltime must be"),
        ({"lifetime": "2 days"}, "shorter than walltime"),
        ({"poll": "often"}, "poll must be like"),
        ({"host": "login", "interface": "ib0"}, "not both"),
    ],
)
def test_mistakes_are_named(tmp_path, changes, message):
    with pytest.raises(InputError, match=f"In .*slurm.toml: .*{message}"):
        read(tmp_path, **changes)


def test_a_machine_without_slurm_says_so(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(ResourceError, match="no sbatch"), palm_dist.slurm_cluster(EXAMPLE):
        pass
