"""Real fits and searches, as a progress bar sees them."""

import contextlib

import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from palm_dist import (
    AlphaSearch,
    SquareRootGraphicalModel,
    SylvesterGraphicalModel,
    datasets,
    listening,
)
from palm_dist.progress.timeline import tracking

HOURS = datasets.airport_hours()[:, :3, :6]
CASES = {
    "Sylvester fit": (SylvesterGraphicalModel(), HOURS),
    "SQR fit": (SquareRootGraphicalModel("exponential"), datasets.airport_delays().iloc[:, :6]),
}


def interrupt(_):
    raise KeyboardInterrupt


@pytest.mark.parametrize("title", CASES)
def test_a_search_has_one_bar_that_fills_only_at_its_end(title):
    (estimator, data), shares = CASES[title], []
    with tracking() as tracker, listening(lambda _: shares.append(tracker.running.share or 0)):
        AlphaSearch(estimator, alphas=4).fit(data)
    assert [(t.title, t.ending, t.share) for t in tracker.timelines] == [
        ("α search", "finished", 1)
    ]
    assert shares == sorted(shares)
    assert shares[0] < 0.75 < shares[-1] < 1  # a small table's whole path is one task


@pytest.mark.parametrize("title", CASES)
def test_each_fit_in_a_block_has_its_own_ending(title):
    estimator, data = CASES[title]
    with tracking() as tracker:
        estimator.fit(data)
        with pytest.warns(ConvergenceWarning):
            clone(estimator).set_params(max_passes=3, tol=1e-300).fit(data)
        with contextlib.suppress(KeyboardInterrupt), listening(interrupt):
            estimator.fit(data)
    endings = ["finished", "did not converge", "stopped by KeyboardInterrupt"]
    assert [(t.title, t.ending) for t in tracker.timelines] == [(title, e) for e in endings]
