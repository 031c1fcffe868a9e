from functools import partial

import pytest

from palm_dist.sqr.distribution import gibbs, log_partition
from palm_dist.sqr.families import FAMILIES
from palm_dist.sqr.refit import stochastic
from palm_dist.sqr.schedule import by_gram, choice


@pytest.fixture(params=list(FAMILIES))
def family(request):
    return request.param


@pytest.fixture
def use_row_passes(monkeypatch):
    """Call it, and from then on no table fits a worker."""
    return lambda: [monkeypatch.setattr(each, "MEMORY_SHARE", 0.0) for each in (choice, by_gram)]


@pytest.fixture
def short_chains(monkeypatch):
    """Brief refits and annealing, for tests whose subject is not their accuracy."""
    monkeypatch.setattr(stochastic, "CHAINS", 400)
    monkeypatch.setattr(stochastic, "APPROACH_STEPS", 2)
    monkeypatch.setattr(stochastic, "AVERAGING_STEPS", 2)
    monkeypatch.setattr(log_partition, "FIRST_UPDATES", 1)


@pytest.fixture
def sweeps(monkeypatch):
    """The sweeps of each call to a Gibbs kernel so far."""
    counts = []
    for name, count in {
        "_run": lambda thinning, _, states: thinning * len(states),
        "_advance": lambda n_sweeps, _, states: n_sweeps * len(states),
        "_anneal": lambda strengths, states, _: (len(strengths) - 1) * len(states),
    }.items():
        monkeypatch.setattr(gibbs, name, partial(_counted, getattr(gibbs, name), count, counts))
    return counts


def _counted(kernel, count, counts, *arguments):
    counts.append(count(*arguments[-3:]))
    return kernel(*arguments)
