"""What a fit tells its user: its history, and warnings of what went wrong."""

import warnings

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from palm_dist.engine.passes import Passes
from palm_dist.progress import timeline
from palm_dist.sqr.families import Family
from palm_dist.sqr.solver.problem import Problem
from palm_dist.sqr.solver.state import Solution, TraceEntry
from palm_dist.sqr.table.margins import Margins


def history(
    nodes: Solution, joined: Solution, rounds: list[TraceEntry], regressed: int, n_passes: int
) -> pd.DataFrame:
    """The `rounds` of the regressions, which ended at pass `regressed`; then the joined model."""
    residual = _residual(nodes, joined)
    last = TraceEntry(rounds[-1].objective if rounds else 0.0, residual, joined.slopes.nnz)
    first = regressed - len(rounds) + 1
    counts = np.arange(first, regressed + 1) if first > 1 else [regressed] * len(rounds)
    return history_table([*counts, n_passes], [*rounds, last])


def history_table(passes: list[int], rounds: list[TraceEntry]) -> pd.DataFrame:
    objective, residual, n_slopes = np.array(rounds, float).reshape(-1, 3).T
    edges = (n_slopes.astype(int) + 1) // 2
    columns = {"passes": np.array(passes, int), "objective": objective, "residual": residual}
    return pd.DataFrame(columns | {"edges": edges})


def check_convergence(passes: Passes, nodes: Solution, joined: Solution, problem: Problem) -> bool:
    """Whether all the regressions converged. If not, it warns."""
    if not len(unfinished := np.flatnonzero(~(nodes.converged & joined.converged))):
        return True
    timeline.fall_short("did not converge")
    axis, family, tol = passes.source.axes[1], problem.family, problem.tol
    names = ", ".join(axis.describe(int(s)) for s in unfinished[:3])
    warnings.warn(
        f"The regressions of {len(unfinished)} of {axis.size} columns are unfinished, such as "
        f"{names}: the residual is {_residual(nodes, joined):.2e}, short of tol={tol:g}. The "
        f"others are sound. {family.difficulty} A larger alpha or max_passes may help.",
        ConvergenceWarning,
        stacklevel=5,
    )
    return False


def warn_if_too_spread(family: Family, margins: Margins) -> None:
    count, p = (
        np.count_nonzero(margins.varies & (margins.std > family.largest_std)),
        len(margins.mean),
    )
    if count > p / 2:
        message = f"{count:,} of {p:,} columns are too spread out for the {family.name} family."
        warnings.warn(f"{message} {family.difficulty}", stacklevel=5)


def warn_if_weakened(nodes: Solution, joined: Solution) -> None:
    if (kept := abs(joined.slopes).sum()) < (total := abs(nodes.slopes).sum()) / 2:
        warnings.warn(
            f"To make a sound distribution, phi_ keeps only {kept / total:.0%} of the "
            "regressions' weights, so samples and likelihoods understate the dependencies. "
            "node_phi_, and the edges and their strengths, are not affected.",
            stacklevel=5,
        )


def _residual(nodes: Solution, joined: Solution) -> float:
    return float(max(nodes.residual.max(), joined.residual.max()))
