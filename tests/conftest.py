import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from palm_dist.cluster.start_up import collect_garbage_seldom

# Test processes share the cores, so idle BLAS threads must sleep rather than spin.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
collect_garbage_seldom()
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data sets that the project may not ship."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data sets are not in ../shared/data")
    return folder


@pytest.fixture
def short_folder():
    """In a TMPDIR as long as `tmp_path`, workers cannot be forked, and each loads on its own."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)
