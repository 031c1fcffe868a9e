"""numba's cache serves a kernel until something that the kernel uses has changed."""

import importlib
import sys

import numba
import pytest

from palm_dist import kernels

INNER = """
import numpy as np
from palm_dist.kernels import kernel

SCALE, TABLE, UNUSED = 2.0, np.array([3.0]), 0

@kernel
def inner(x):
    return x * TABLE[0] + 1
"""
OUTER = """
from numba import float64
from inner import SCALE, inner
from palm_dist.kernels import callback, kernel

@kernel
def outer(x):
    return SCALE * inner(x)

def plain(x):
    return SCALE * inner(x)

pointer = callback(plain, float64(float64))
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Load both modules anew. Gives the two results, and how many came from the cache."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    (tmp_path / "outer.py").write_text(OUTER)

    def run(inner):
        (tmp_path / "inner.py").write_text(inner)
        importlib.invalidate_caches()
        module = importlib.import_module("outer")
        results = {module.outer(1.0), module.pointer.ctypes(1.0)}
        del sys.modules["inner"], sys.modules["outer"]
        return results, len(module.outer.stats.cache_hits) + module.pointer.cache_hits

    return run


def test_a_change_in_another_file_is_noticed_if_the_kernel_uses_it(run, monkeypatch):
    assert run(INNER) == ({8}, 0)
    assert run(INNER.replace("), 0", "), 1")) == ({8}, 2)
    assert run(INNER.replace("+ 1", "+ 2")) == ({10}, 0)
    assert run(INNER.replace("2.0", "5.0")) == ({20}, 0)
    assert run(INNER.replace("3.0", "6.0")) == ({14}, 0)
    monkeypatch.setitem(kernels._OPTIONS, "error_model", "python")
    assert run(INNER) == ({8}, 0)
