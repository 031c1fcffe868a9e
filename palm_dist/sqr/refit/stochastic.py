"""Maximum likelihood by stochastic approximation (Younes, 1988), with Newton's steps.

The gradient is the data's mean of the statistics less that of persistent Gibbs chains, and the
Hessian is their covariance among the chains. It is a feasible method: it starts at a stable joint,
and takes no step that ends at an unstable one, so it has nothing to repair.
"""

import warnings
from collections.abc import Callable
from dataclasses import fields, replace
from typing import NamedTuple

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.runner import Runner
from palm_dist.progress.events import Event, emit
from palm_dist.sqr.distribution.budget import USE_COPULA, affordable_sweeps
from palm_dist.sqr.distribution.gibbs import advanced, independent_draws
from palm_dist.sqr.distribution.joint import Joint
from palm_dist.sqr.distribution.normalisability import (
    SAFE_BOUND,
    flattest_direction,
    spectral_bound,
)
from palm_dist.sqr.distribution.runaway import far_state, trapping_state
from palm_dist.sqr.refit.gaussian import TITLE
from palm_dist.sqr.refit.moments import EdgeMoments, symmetric
from palm_dist.sqr.refit.statistics import Statistics
from palm_dist.sqr.solver.state import FLATTEST
from palm_dist.sqr.table.margins import Margins

CHAINS, TASKS = 2000, 4  # fixed, so that the workers change no result
APPROACH_STEPS, AVERAGING_STEPS = 16, 8
LEAST_SWEEPS = 4  # between two steps
MOST_LINKED = 2500  # at which those few sweeps take a minute; a shorter refit is worse than none
FORGOTTEN = 0.3  # the correlation between a chain's totals at two steps that is aimed for
MOST_CG_STEPS, CG_TOL = 20, 0.05
# A constraint's penalty starts at this multiple of the likelihood's curvature, and then fades.
STIFFNESS, FADING = 10.0, 0.72
TRIALS = 4  # of a step with one more constraint each, and as many again at half the length
# The searches can miss a mode that rare bursts lead to. So the refit ends if this many times more
# chains pass the data's largest row than should. They take time to, so it goes back so many steps.
ESCAPE_RATIO, ESCAPE_LAG = 4.0, 3
REACH = 1.5  # in a column's highest z
ROUNDING = 1e-6


class Constraint(NamedTuple):
    """The penalty ½ stiffness ⟨normal, step⟩², on steps towards a state that proved unstable."""

    normal: Array
    stiffness: float


def is_too_wide(joint: Joint) -> bool:
    """For chains. A Gaussian refit needs none."""
    return joint.family.name != "gaussian" and bool(joint.linked.sum() > MOST_LINKED)


def refit_by_chains(
    runner: Runner, joint: Joint, independent: Joint, margins: Margins, moments: EdgeMoments
) -> Joint:
    """`joint`, with the parameters of its linked nodes refitted."""
    if not len(nodes := np.flatnonzero(joint.linked)):
        return joint
    columns = {field.name: getattr(margins, field.name) for field in fields(margins)}
    pairs = np.searchsorted(nodes, moments.pairs)
    statistics = Statistics(
        replace(margins, **{name: part[nodes] for name, part in columns.items() if np.ndim(part)}),
        replace(
            moments,
            pairs=pairs,
            loadings=moments.loadings[nodes],
            variances=moments.variances[nodes],
        ),
        moments.designs[np.arange(CHAINS) % len(moments.designs)] - moments.centre,
    )
    part = _maximise(runner, statistics, joint[nodes], independent[nodes])
    theta, diagonal = joint.theta.copy(), joint.diagonal.copy()
    theta[nodes], diagonal[nodes] = part.theta, part.diagonal
    coupling = symmetric(moments.pairs, part.coupling[tuple(pairs)], np.zeros(len(theta)))
    if (effects := joint.effects) is not None:
        effects = effects.copy()
        effects[nodes] = part.effects
    return replace(joint, theta=theta, diagonal=diagonal, coupling=coupling, effects=effects)


def _maximise(runner: Runner, statistics: Statistics, joint: Joint, independent: Joint) -> Joint:
    """Full steps until they begin to reverse (Pflug, 1983); then steps of 1/k, which average."""
    if joint.family.may_run_away and _far_mode(joint, statistics.margins).any():
        joint = independent
    z = independent_draws(independent, CHAINS, np.random.default_rng(0))
    n_steps = APPROACH_STEPS + AVERAGING_STEPS
    most_sweeps = max(LEAST_SWEEPS, affordable_sweeps(joint) // (CHAINS * n_steps))
    sweeps, totals = min(2 * LEAST_SWEEPS, most_sweeps), statistics.residuals(z).sum(axis=0)
    step, reversals, averaged = statistics.vector(0, 0, 0, 0), 0, 0
    constraints: list[Constraint] = []
    earlier = [independent, joint]
    designs = np.split(statistics.designs + statistics.moments.centre, TASKS)
    for k in range(n_steps):
        emit(Event(TITLE, "step", k, n_steps))
        chains = zip(range(TASKS), np.split(z, TASKS), designs, strict=True)
        z = np.vstack(runner.map("refit", _advance, list(chains), joint, sweeps, k))
        if joint.family.may_run_away and _have_escaped(z, statistics.margins):
            return earlier[-1 - ESCAPE_LAG :][0]
        e = statistics.residuals(z)
        memory = np.cov(totals, totals := e.sum(axis=0))
        if lags := bool(memory[0, 1] > FORGOTTEN * memory[1, 1]):
            sweeps = min(2 * sweeps, most_sweeps)
        model = Quadratic(statistics, joint, e, constraints)
        reversals += step @ model.gradient < 0
        averaged += bool(averaged or reversals >= 3 or k >= APPROACH_STEPS)
        step = model.solve(model.gradient)
        # The chains tell little about a joint that lies many nats from theirs.
        trusted = np.sqrt((1 + len(e) / 30) / max(step @ model.gradient, 1e-300))
        moved = model.feasible_move(step * min(1 / max(averaged, 1 + lags), trusted))
        if moved is not None:
            earlier.append(joint := moved)
        elif not k and model.unstable_state(joint).any():
            if model.unstable_state(independent).any():
                _warn_of_no_refit(joint)
                return joint
            earlier.append(joint := independent)
        if not joint.family.always_normalisable:
            joint = _with_near_modes(joint, z, np.vstack(designs), statistics.margins)
        constraints = [
            Constraint(normal, FADING * stiffness)
            for normal, stiffness in model.constraints
            if FADING * stiffness > 1
        ]
        if averaged == AVERAGING_STEPS:
            break
    return joint


class Quadratic:
    """The likelihood near `joint`, as the chains' residuals `e` show it."""

    def __init__(
        self, statistics: Statistics, joint: Joint, e: Array, constraints: list[Constraint]
    ) -> None:
        self.statistics, self.joint, self._e, self.constraints = statistics, joint, e, constraints
        moments, margins, vector = statistics.moments, statistics.margins, statistics.vector
        targets = vector(0, moments.variances, moments.covariances, 0)
        self.gradient = targets - statistics.average(e, statistics.designs)
        rise = np.full(len(e), np.inf)
        if not joint.family.always_normalisable:
            curvature = joint.diagonal * margins.std**2
            rise = np.minimum(FLATTEST - curvature, -curvature / 2)
        self._longest = vector(np.inf, rise, np.inf, np.inf)
        self._free = vector(1, joint.family.curved, 1, 1)
        self._free[(self._longest < -FLATTEST) & (self.gradient > 0)] = 0
        # Few chains underrate the curvature of many parameters. Rare values make the likelihood
        # far from quadratic, so there a large gradient damps its own step.
        jump = np.maximum(margins.jump, 1)
        reach = vector(jump, jump**2, jump[moments.pairs].prod(axis=0), jump[:, None])
        self._scale = np.maximum(statistics.average(e * e, statistics.designs**2), 0.1)
        self._damping = self._scale * min(len(reach) / CHAINS / 4, 0.5)
        self._damping += np.abs(self.gradient) * (reach - 0.9)
        # Chains that have collapsed already must not make their totals look usual.
        least, low, middle, most = np.quantile(e.sum(axis=0), [0.002, 0.25, 0.5, 0.998])
        # Among rare counts a row of zeros is usual, and rounding must not put it outside.
        self._usual = np.array([max(least, middle - 6 * (middle - low)) - ROUNDING, most])

    def solve(self, gradient: Array) -> Array:
        """Newton's step for this gradient, under the constraints' penalties."""
        rows = [np.sqrt(stiffness) * normal for normal, stiffness in self.constraints]
        normals = np.reshape(rows, (-1, len(gradient))) * self._free
        diagonal = self._scale + self._damping
        inner = np.linalg.inv(np.eye(len(normals)) + normals / diagonal @ normals.T)

        def hessian(step: Array) -> Array:
            fisher = self._free * self.statistics.covariance_times(self._e, step)
            return np.asarray(fisher + self._damping * step + normals @ step @ normals)

        def precondition(r: Array) -> Array:  # the diagonal and penalties, by Woodbury's identity
            return np.asarray((r - inner @ (normals @ (r / diagonal)) @ normals) / diagonal)

        return _conjugate_gradients(hessian, precondition, self._free * gradient)

    def feasible_move(self, step: Array) -> Joint | None:
        """The stable joint that `step` leads to, once it is constrained and then backtracked."""
        for trial in range(2 * TRIALS):
            joint = self.statistics.moved(self.joint, np.minimum(step, self._longest))
            if not (state := self.unstable_state(joint)).any():
                return joint
            step = self._constrained(step, state) if trial < TRIALS else step / 2
        return None

    def unstable_state(self, joint: Joint) -> Array:
        """A point u far out where `joint` has too much mass; zeros if there is none."""
        margins = self.statistics.margins
        far = np.zeros(len(margins.mean))
        if not joint.family.always_normalisable:
            if spectral_bound(joint) > SAFE_BOUND:
                far = 1e3 * flattest_direction(joint)
            return far * margins.inverse_std
        if joint.family.may_run_away:
            far = _far_mode(joint, margins)
        for design in self.statistics.extreme_designs:
            row = joint if joint.effects is None else joint.given(design)
            mean = margins.mean + margins.std * self.statistics.moments.expected(design)
            if not far.any():
                far = trapping_state(row, replace(margins, mean=mean), self._usual) - mean
        return far * margins.inverse_std

    def _constrained(self, step: Array, state: Array) -> Array:
        """Add a constraint against `state`, and project `step` on it in the Fisher metric.

        It goes one standard error of the chains further, or it could not slide along a boundary.
        """
        normal = self.statistics.at(state)
        variance = normal @ (direction := self.solve(normal))
        # Penalties in one direction multiply, and rounding must not lose the likelihood's part.
        least = ROUNDING * normal @ (normal / (self._scale + self._damping))
        self.constraints.append(Constraint(normal / np.sqrt(max(variance, least)), STIFFNESS))
        excess = np.maximum(normal @ step, 0) * STIFFNESS / (1 + STIFFNESS)
        return np.asarray(step - direction * (excess + np.sqrt(variance / CHAINS)) / variance)


def _conjugate_gradients(
    product: Callable[[Array], Array], precondition: Callable[[Array], Array], target: Array
) -> Array:
    """Each direction is made conjugate to all before it: SciPy's recurrence magnifies rounding."""
    solution, residual, earlier = np.zeros_like(target), target, list[tuple[Array, Array]]()
    for _ in range(MOST_CG_STEPS):
        if np.linalg.norm(residual) <= CG_TOL * np.linalg.norm(target):
            break
        direction = precondition(residual)
        for known, scaled_image in earlier:
            direction = direction - (direction @ scaled_image) * known
        curvature = direction @ (image := product(direction))
        length = direction @ residual / curvature
        solution, residual = solution + length * direction, residual - length * image
        earlier.append((direction, image / curvature))
    return solution


def _warn_of_no_refit(joint: Joint) -> None:
    warnings.warn(
        f"The {joint.family.name} family does not suit these data: its Gibbs chains get trapped "
        f"far from them, so the joint cannot be refitted, and samples poorly. {USE_COPULA}",
        stacklevel=2,
    )


def _have_escaped(z: Array, margins: Margins) -> bool:
    beyond = np.sum(np.square(z).sum(axis=1) > margins.largest_total + ROUNDING)
    return bool(beyond > ESCAPE_RATIO * (1 + len(z) / margins.n_rows))


def _with_near_modes(joint: Joint, z: Array, designs: Array, margins: Margins) -> Joint:
    """Lower the diagonal until no chain's conditional peaks beyond `REACH`.

    A heavy tail has next to no curvature, so its mode leaps as soon as η₂ passes zero. It would
    then keep down the neighbours that repel it, so those count at their lowest.
    """
    eta2 = np.minimum(z, margins.highest) @ joint.coupling.maximum(0)
    eta2 += joint.theta + margins.lowest @ joint.coupling.minimum(0)
    if joint.effects is not None:
        eta2 += designs @ joint.effects.T
    ceiling = -eta2.max(axis=0) / (2 * REACH * margins.highest)
    return replace(joint, diagonal=np.minimum(joint.diagonal, ceiling))


def _far_mode(joint: Joint, margins: Margins) -> Array:
    far = far_state(joint, margins, cautious=True)
    return np.asarray(np.minimum(far, 2 * margins.highest) - margins.mean)


def _advance(chains: tuple[int, Array, Array], joint: Joint, sweeps: int, step: int) -> Array:
    task, z, designs = chains
    return advanced(joint, z, designs, sweeps, np.random.default_rng([3, step, task]))
