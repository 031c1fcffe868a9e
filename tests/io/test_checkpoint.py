import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from palm_dist import InputError
from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.sqr.copula.latent import Pilot

keys = st.sampled_from(["array", "type", "fields", "dict", "tuple"]) | st.text(max_size=3)
leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
leaves |= arrays(st.sampled_from(["f8", "f4", "i8", "?"]), array_shapes(min_dims=0, min_side=0))
snapshots = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner, max_size=3) | st.tuples(inner) | st.dictionaries(keys, inner, max_size=3)
    ),
)


@given(snapshot=snapshots)
def test_a_snapshot_comes_back_as_it_was(tmp_path_factory, snapshot):
    folder = tmp_path_factory.mktemp("checkpoint")
    Checkpoint(folder, {}).save("state", snapshot)
    with np.printoptions(floatmode="unique"):
        assert repr(Checkpoint(folder, {}).load("state")) == repr(snapshot)


def test_with_no_path_nothing_is_stored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    checkpoint = Checkpoint()
    checkpoint.save("state", 1)
    assert checkpoint.load("state") is None and not any(tmp_path.iterdir())


@pytest.mark.parametrize("snapshot", [np.array([{}]), {1: 2}, {1, 2}, [os.terminal_size((1, 2))]])
def test_what_would_not_come_back_is_not_saved(tmp_path, snapshot):
    with pytest.raises(TypeError):
        Checkpoint(tmp_path, {}).save("state", snapshot)


def test_a_failed_write_leaves_the_last_snapshot_and_is_tidied_away(tmp_path, monkeypatch):
    checkpoint = Checkpoint(tmp_path, {})
    checkpoint.save("state", 1)

    def full_disk(_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", full_disk)
        checkpoint.save("state", 2)
    assert Checkpoint(tmp_path, {}).load("state") == 1
    assert sorted(file.name for file in tmp_path.iterdir()) == ["settings.npz", "state.npz"]


def test_progress_is_kept_from_other_settings_and_data(tmp_path):
    settings = {"alpha": np.array([0.1, 0.2]), "shape": (3, 4)}
    checkpoint = Checkpoint(tmp_path, settings)
    checkpoint.require_same_data(2**64 - 1)
    checkpoint.save("state", 1)
    Checkpoint(tmp_path, {"alpha": [0.1, 0.2], "shape": [3, 4]}).require_same_data(2**64 - 1)
    with pytest.raises(InputError, match="other data"):
        checkpoint.require_same_data(2**64 - 2)
    with pytest.raises(InputError, match=r"alpha was \[0.1, 0.2\], not 0.1\."):
        Checkpoint(tmp_path, settings | {"alpha": 0.1})


def test_a_checkpoint_with_no_progress_is_taken_over(tmp_path):
    Checkpoint(tmp_path, {"family": "poisson"}).require_same_data(1)
    checkpoint = Checkpoint(tmp_path, {"family": "gaussian"})
    checkpoint.require_same_data(2)
    checkpoint.save("state", 1)
    Checkpoint(tmp_path, {"family": "gaussian"}).require_same_data(2)
    with pytest.raises(InputError, match="family was 'gaussian'"):
        Checkpoint(tmp_path, {"family": "poisson"})


@pytest.mark.parametrize("name", ["", "notes.txt"])
def test_other_files_are_left_alone(tmp_path, name):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="is not a checkpoint"):
        Checkpoint(tmp_path / name, {})
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("damage", [lambda b: b[:-30], lambda b: b[:999] + b"?" + b[1000:]])
def test_a_damaged_snapshot_is_named(tmp_path, damage):
    checkpoint, file = Checkpoint(tmp_path, {}), tmp_path / "state.npz"
    checkpoint.save("state", np.zeros(500))
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(InputError, match=r"state\.npz in the checkpoint .* is damaged"):
        checkpoint.load("state")


def test_loading_never_unpickles(tmp_path):
    checkpoint = Checkpoint(tmp_path, {})
    outline = np.frombuffer(b'{"array": "a"}', np.uint8)
    np.savez(tmp_path / "pickled.npz", outline=outline, a=np.array([{}]))
    with pytest.raises(InputError, match="is damaged"):
        checkpoint.load("pickled")


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    np.savez(tmp_path / "settings.npz", format_version=4)
    with pytest.raises(InputError, match=r"format version 4.*Upgrade"):
        Checkpoint(tmp_path, {})


def test_a_new_setting_is_taken_to_have_had_its_default(tmp_path):
    Checkpoint(tmp_path, {"tol": 0.1}).save("state", 1)
    assert Checkpoint(tmp_path, {"tol": 0.1, "new": 5}, {"new": 5}).load("state") == 1
    with pytest.raises(InputError, match="new was 5, not 6"):
        Checkpoint(tmp_path, {"tol": 0.1, "new": 6}, {"new": 5})


DEFAULTS = {"alpha": "auto", "center": True, "loss": "likelihood", "penalty": "l1", "tol": 1e-6}
DEFAULTS |= {"solver": "a new default", "added": "auto"}
SETTINGS = DEFAULTS | {"model": "SylvesterGraphicalModel", "shape": (181, 3, 4)}


@pytest.fixture
def format_1(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "stored/checkpoint-sylvester-1.zip", tmp_path)
    return tmp_path


@pytest.mark.parametrize("change", [{}, {"solver": "surrogate"}, {"added": False}])
def test_format_1_opens_as_plain_dicts_under_new_settings_and_defaults(format_1, change):
    checkpoint = Checkpoint(format_1, SETTINGS | change, DEFAULTS)
    assert checkpoint.names() == ["run", "standardisation", "surrogate"]
    assert checkpoint.load("run") is None
    assert dict(checkpoint.earlier(bool))["run"]["state"]["standing"]["value"] == 3.9327414670238516
    assert checkpoint.earlier_settings["solver"] == "surrogate"


@pytest.mark.parametrize("change", [{"solver": "palm"}, {"alpha": 0.1}, {"covariates": "abc"}])
def test_format_1_is_refused_under_other_settings(format_1, change):
    with pytest.raises(InputError, match=f"{next(iter(change))} was"):
        Checkpoint(format_1, SETTINGS | change, DEFAULTS)


def test_new_progress_ties_a_checkpoint_of_format_1_to_all_of_its_settings(format_1):
    Checkpoint(format_1, SETTINGS | {"added": False}, DEFAULTS)
    Checkpoint(format_1, SETTINGS, DEFAULTS).save("run", 1)
    with pytest.raises(InputError, match="added was 'auto', not False"):
        Checkpoint(format_1, SETTINGS | {"added": False}, DEFAULTS)
    again = Checkpoint(format_1, SETTINGS, DEFAULTS)
    assert again.load("run") == 1
    assert list(dict(again.earlier(bool))) == ["standardisation", "surrogate"]
    assert again.earlier_settings["solver"] == "surrogate"


def test_a_record_is_computed_once_and_only_named_kinds_are_built(tmp_path):
    pilot, calls = Pilot(sp.eye_array(3, format="csr"), np.arange(3.0)), []
    for _ in range(2):
        found = Checkpoint(tmp_path).cached("pilot", Pilot, lambda: calls.append(1) or pilot)
    assert (type(found), calls) == (Pilot, [1])
    np.testing.assert_array_equal(found.slopes @ found.explained, [0, 1, 2])
    with pytest.raises(InputError, match="is damaged"):
        Checkpoint(tmp_path).load("pilot", dict)
