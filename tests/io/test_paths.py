import posixpath
from pathlib import PureWindowsPath

import pytest

from palm_dist import InputError
from palm_dist.io import paths
from palm_dist.io.paths import absolute, exists, is_url
from palm_dist.io.write.atomic import require_writable, staged


def write(path, kind, text):
    if kind == "store":
        path.mkdir()
        path /= "zarr.json"
    path.write_text(text)


def content(path):
    return (path / "zarr.json" if path.is_dir() else path).read_text()


@pytest.mark.parametrize("old", ["file", "store"])
@pytest.mark.parametrize("new", ["file", "store"])
def test_an_output_is_replaced_whole_or_not_at_all(tmp_path, old, new):
    target = tmp_path / "out"
    write(target, old, "old")
    with pytest.raises(KeyboardInterrupt), staged(target, overwrite=True) as draft:
        write(draft, new, "half")
        raise KeyboardInterrupt
    assert content(target) == "old"
    with staged(target, overwrite=True) as draft:
        write(draft, new, "new")
    assert content(target) == "new"
    assert list(tmp_path.iterdir()) == [target]


def test_an_output_that_appears_meanwhile_is_kept(tmp_path):
    target = tmp_path / "out"
    with pytest.raises(InputError, match="already exists"), staged(target, False) as draft:
        draft.write_text("ours")
        target.write_text("theirs")
    assert target.read_text() == "theirs"


def test_unwritable_targets_are_refused_early(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(InputError, match="folder of other files"):
        require_writable(tmp_path, overwrite=True)
    with pytest.raises(InputError, match="no folder"):
        require_writable(tmp_path / "a" / "b", overwrite=False)


def test_paths_mean_the_same_everywhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert absolute("a") == absolute(f"file://{tmp_path}/a") == str(tmp_path / "a")
    assert is_url("memory://a") and absolute("memory://a") == "memory://a"


def test_a_windows_path_can_be_split_as_a_url_is(monkeypatch):
    class WindowsPath(PureWindowsPath):
        expanduser = absolute = lambda self: self

    monkeypatch.setattr(paths, "Path", WindowsPath)
    assert posixpath.split(absolute(r"C:\data\matrix.mtx")) == ("C:/data", "matrix.mtx")


def test_a_local_name_is_never_a_chain_of_urls(tmp_path):
    (tmp_path / "a::b").touch()
    assert exists(tmp_path / "a::b")
    with pytest.raises(InputError, match="not known: s4"):
        exists("s4://bucket/key")
