"""How much Gibbs sampling one stage of a query may do: a refit, a pilot, drawing or annealing.

It is counted in sweeps and updates, never in seconds, so that a seed gives one result everywhere.
"""

from palm_dist.sqr.distribution.joint import Joint

MOST_SWEEPS = 1e6  # of all chains together: about a tenth of a second for each linked node
MOST_UPDATES = 1e8  # of single nodes, which bounds a wide joint to about ten seconds
BUDGETED_ROWS = 4000  # so many rows share one budget, and a check draws no more
USE_COPULA = "The copula family needs no chains, and answers at once."


def affordable_sweeps(joint: Joint) -> int:
    return int(min(MOST_SWEEPS, MOST_UPDATES / max(joint.linked.sum(), 1)))
