"""Maximum likelihood by stochastic approximation (Younes, 1988), with Newton's steps.

The gradient is the data's mean of the statistics less that of persistent Gibbs chains, and the
Hessian is their covariance among the chains. Every step ends on a sound joint: one that can be
normalised, and has no mode in which chains would be trapped.
"""

from collections.abc import Callable
from dataclasses import fields, replace

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.runner import Runner
from palm_dist.progress.events import Event, emit
from palm_dist.sqr.distribution.gibbs import advanced, independent_draws
from palm_dist.sqr.distribution.joint import Joint
from palm_dist.sqr.distribution.normalisability import flattest_direction, spectral_bound
from palm_dist.sqr.distribution.runaway import far_state, trapping_state
from palm_dist.sqr.refit.gaussian import TITLE
from palm_dist.sqr.refit.moments import EdgeMoments, symmetric
from palm_dist.sqr.refit.statistics import Statistics
from palm_dist.sqr.solver.state import FLATTEST
from palm_dist.sqr.table.margins import Margins

CHAINS, TASKS = 2000, 4  # fixed, so that the workers change no result
APPROACH_STEPS, AVERAGING_STEPS = 16, 8
# A refit takes up to a minute for each thousand linked nodes, and a shorter one is worse than none.
MOST_LINKED = 2500
MOST_UPDATES, LEAST_SWEEPS = 4e6, 4  # between two steps
FORGOTTEN = 0.3  # the correlation between a chain's totals at two steps that is aimed for
MOST_CG_STEPS, CG_TOL = 20, 0.05
SPECTRAL_LIMIT = 0.995
# A wall is a direction in which a step left the sound joints. For some steps after, the likelihood
# counts as this many times more curved along it.
STIFFNESS, WALL_DECAY = 10.0, 0.85
DIAGONAL_STEP, DIAGONAL_STEPS = 0.1, 8  # in Φ_ss
WALLS_PER_STEP, KEPT_WALLS = 4, 24
# The searches can miss a mode that rare bursts lead to. So the refit ends if this many times more
# chains pass the data's largest row than should. They take time to, so it goes back so many steps.
ESCAPE_RATIO, ESCAPE_LAG = 4.0, 3
# Walls in one direction multiply. Beyond this, the sum would lose the likelihood's own curvature.
MOST_STIFFNESS = 1e6
REACH = 1.5  # in a column's highest z
ROUNDING = 1e-6  # of a row's total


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
    most_sweeps = max(LEAST_SWEEPS, int(MOST_UPDATES / z.size))
    sweeps, totals = min(2 * LEAST_SWEEPS, most_sweeps), statistics.residuals(z).sum(axis=0)
    step, reversals, averaged = statistics.vector(0, 0, 0, 0), 0, 0
    walls: list[Array] = []
    earlier = [independent]
    designs = np.split(statistics.designs + statistics.moments.centre, TASKS)
    for k in range(APPROACH_STEPS + AVERAGING_STEPS):
        emit(Event(TITLE, "step", k, APPROACH_STEPS + AVERAGING_STEPS))
        chains = zip(range(TASKS), np.split(z, TASKS), designs, strict=True)
        z = np.vstack(runner.map("refit", _advance, list(chains), joint, sweeps, k))
        if joint.family.may_run_away and _have_escaped(z, statistics.margins):
            return earlier[-ESCAPE_LAG:][0]
        earlier.append(joint)
        e = statistics.residuals(z)
        memory = np.cov(totals, totals := e.sum(axis=0))
        if lags := bool(memory[0, 1] > FORGOTTEN * memory[1, 1]):
            sweeps = min(2 * sweeps, most_sweeps)
        model = Quadratic(statistics, joint, e, [WALL_DECAY * w for w in walls[-KEPT_WALLS:]])
        reversals += step @ model.gradient < 0
        averaged += bool(averaged or reversals >= 3 or k >= APPROACH_STEPS)
        step = model.solve(model.gradient)
        # The chains tell little about a joint that lies many nats from theirs.
        trusted = np.sqrt((1 + len(e) / 30) / max(step @ model.gradient, 1e-300))
        joint = model.sound_move(step * min(1 / max(averaged, 1 + lags), trusted))
        if not joint.family.always_normalisable:
            joint = _with_near_modes(joint, z, np.vstack(designs), statistics.margins)
        walls = model.walls
        if averaged == AVERAGING_STEPS:
            break
    return joint


class Quadratic:
    """The likelihood near `joint`, as the chains' residuals `e` show it."""

    def __init__(self, statistics: Statistics, joint: Joint, e: Array, walls: list[Array]) -> None:
        self.statistics, self.joint, self._e, self.walls = statistics, joint, e, walls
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
        walls = np.reshape(self.walls, (-1, len(gradient))) * self._free
        diagonal = self._scale + self._damping
        inner = np.linalg.inv(np.eye(len(walls)) + walls / diagonal @ walls.T)

        def hessian(step: Array) -> Array:
            fisher = self._free * self.statistics.covariance_times(self._e, step)
            return np.asarray(fisher + self._damping * step + walls @ step @ walls)

        def precondition(r: Array) -> Array:  # the diagonal and the walls, by Woodbury's identity
            return np.asarray((r - inner @ (walls @ (r / diagonal)) @ walls) / diagonal)

        return _conjugate_gradients(hessian, precondition, self._free * gradient)

    def sound_move(self, step: Array) -> Joint:
        """Take `step`, mended if need be. If that costs more than it promised, stay."""
        joint, fault = self._after(step)
        if not fault.any():
            return joint
        joint = self._mended(step, joint, fault)
        taken = self.statistics.between(self.joint, joint)
        loss = taken @ (self.statistics.covariance_times(self._e, taken) / 2 - self.gradient)
        is_ruinous = loss > step @ self.gradient
        return self.joint if is_ruinous and not self._after(0 * step)[1].any() else joint

    def _mended(self, step: Array, joint: Joint, fault: Array) -> Joint:
        """Go back in the directions that cost the least likelihood."""
        for _ in range(WALLS_PER_STEP):
            if not fault.any():
                return joint
            wall, direction = self.statistics.at(fault), fault / np.linalg.norm(fault)
            give = (back := self.solve(wall)) @ wall
            least_give = wall @ (wall / (self._scale + self._damping)) / MOST_STIFFNESS
            self.walls.append(wall * np.sqrt(STIFFNESS / max(give, least_give)))
            back *= max(abs(step @ wall) / give / 4, np.sqrt(1e-3 / give))
            for _ in range(7):
                step, back = step - back, 1.5 * back
                joint, fault = self._after(step)
                if abs(fault @ direction) <= 0.8 * np.linalg.norm(fault):
                    break
        return self._weakened(step, joint, fault)

    def _weakened(self, step: Array, joint: Joint, fault: Array) -> Joint:
        """As in the fit: lower the diagonal where the joint is unsound, and then the edges."""
        statistics, e = self.statistics, self._e
        skews = (e**3).mean(axis=1) / np.maximum((e**2).mean(axis=1), 1e-9)
        drops = [DIAGONAL_STEP] * DIAGONAL_STEPS * joint.family.may_run_away
        kept = 0.97
        while fault.any() and kept > 1e-6:
            involved = np.abs(fault) > np.abs(fault).max() / 4
            if drops:
                drop = drops.pop() * involved * statistics.margins.std**2
                step = step + statistics.vector(drop * skews, -drop, 0, 0)  # at the same mean
            else:
                cuts = involved[statistics.moments.pairs].any(axis=0) * statistics.slopes(joint)
                step, kept = step + statistics.vector(0, 0, (kept - 1) * cuts, 0), kept**1.3
            joint, fault = self._after(step)
        return self.joint if fault.any() else joint

    def _after(self, step: Array) -> tuple[Joint, Array]:
        """The joint, and a point u far out where it has too much mass; zeros if there is none."""
        joint = self.statistics.moved(self.joint, np.minimum(step, self._longest))
        margins = self.statistics.margins
        fault = np.zeros(len(margins.mean))
        if not joint.family.always_normalisable:
            if spectral_bound(joint) > SPECTRAL_LIMIT:
                fault = 1e3 * flattest_direction(joint)
            return joint, fault * margins.inverse_std
        if joint.family.may_run_away:
            fault = _far_mode(joint, margins)
        for design in self.statistics.extreme_designs:
            row = joint if joint.effects is None else joint.given(design)
            mean = margins.mean + margins.std * self.statistics.moments.expected(design)
            if not fault.any():
                fault = trapping_state(row, replace(margins, mean=mean), self._usual) - mean
        return joint, fault * margins.inverse_std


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
