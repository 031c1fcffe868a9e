import pytest

from palm_dist.sqr.families import FAMILIES
from palm_dist.sqr.schedule import choice


@pytest.fixture(params=list(FAMILIES))
def family(request):
    return request.param


@pytest.fixture
def use_row_passes(monkeypatch):
    """Call it, and from then on no table fits a worker."""
    return lambda: monkeypatch.setattr(choice, "MEMORY_SHARE", 0.0)
