"""Fits at many α, on many subsets of the samples, in shared passes.

Each fit is a track of the surrogate solver, and one pass gives every track its exact product.
A pilot fit at the noise level comes first. All tracks start from its anchor and its secants, so
most of them need only a pass or two. Where the modes are short, one pass writes Q out in full, and
it takes the surrogate's place.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.subsets import Split
from palm_dist.errors import InputError
from palm_dist.model.path import PATH_TOL, PathFit
from palm_dist.penalties import L1, is_l1
from palm_dist.progress.events import Event, emit
from palm_dist.tensor.data.passes import TensorData
from palm_dist.tensor.edges import edge_table
from palm_dist.tensor.solvers.objective import Objective
from palm_dist.tensor.solvers.quadratic import Surrogate
from palm_dist.tensor.solvers.surrogate import Round, chained_rounds, first_round, next_round

# The tracks that advance together hold about this much, at 20 vectors each.
TRACK_BYTES = 2**30
MOST_ROUNDS = 15


@dataclass
class Track:
    """One fit to set `number`. `state` is None before it starts and after it fails."""

    number: int
    objective: Objective
    tol: float
    state: Round | None = None
    error: str = ""


class SylvesterPath:
    """Implements `model.path.Path`. α stands for α · ratios, the largest ratio being 1.

    Parameters
    ----------
    objective
        Its α give the ratios.
    finish
        Makes the fitted estimator from one α per mode and a state to start from.
    """

    def __init__(
        self,
        data: TensorData,
        objective: Objective,
        tol: float,
        splits: list[Split],
        finish: Callable[[list[float], Round], Any],
    ) -> None:
        self._data, self._objective, self._tol = data, objective, tol
        self._splits, self._finish = splits, finish
        has_pairs = np.array(data.layout.sizes) > 1
        ratios = np.array(objective.alphas)
        if not ratios.all():
            raise InputError("In a search, alpha gives the modes' ratios, so none may be 0.")
        self._ratios = ratios / ratios[has_pairs if has_pairs.any() else ...].max()
        self.noise_alpha = float(np.min(data.noise_alphas / self._ratios))
        self._points: dict[float, tuple[Array, Array]] = {}
        self._refits: dict[bytes, float] = {}

        pilots = [self._track(number, self.noise_alpha) for number in range(len(splits))]
        empty = self._refit_track(data.layout.identity(), pilots[0].tol)
        self._converge([empty, *pilots])
        self._pilots = [_state(pilot) for pilot in pilots]
        self.empty_alpha = data.run(
            "empty", _empty_alpha, empty.objective, _state(empty), self._ratios
        )

    @property
    def n_passes(self) -> int:
        return self._data.passes.count

    def trace(self, alphas: Sequence[float], refit: bool) -> list[list[PathFit]]:
        vector_bytes = 8 * self._data.layout.slices[-1].stop
        budget = min(TRACK_BYTES, self._data.passes.runner.task_memory // 4)
        room = max(1, budget // (20 * vector_bytes))
        cells = [(number, alpha) for number in range(len(self._splits)) for alpha in alphas]
        fits = []
        for start in range(0, len(cells), room):
            fits += self._trace_cells(cells[start : start + room], refit)
        return [fits[start : start + len(alphas)] for start in range(0, len(fits), len(alphas))]

    def finish(self, alpha: float) -> Any:
        layout = self._data.layout
        point = np.zeros(layout.slices[-1].stop)
        point.put(*self._points[alpha])
        pilot, modes = self._pilots[0], range(len(layout.sizes))
        # The pilot's product may be too rough for the final `tol`, so this one starts afresh.
        product = layout.join(
            self._data.product("gradient", layout.split(point), modes, self._tol / 100)
        )
        warm = replace(pilot, standing=pilot.standing._replace(point=point), product=product)
        return self._finish((alpha * self._ratios).tolist(), warm)

    def _trace_cells(self, cells: list[tuple[int, float]], refit: bool) -> list[PathFit]:
        tracks = [self._track(number, alpha) for number, alpha in cells]
        numbers = sorted({track.number for track in tracks})
        chains = [[track for track in tracks if track.number == number] for number in numbers]
        jobs = [(chain, self._pilots[chain[0].number]) for chain in chains]
        tracks = [track for chain in self._each(_start_chain, numbers, jobs) for track in chain]
        tracks = self._converge(tracks)
        if not is_l1(self._objective.penalty):
            penalty = self._objective.penalty
            tracks = self._converge(
                [replace(t, objective=replace(t.objective, penalty=penalty)) for t in tracks],
                restart=True,
            )
        whole = {
            alpha: t for (n, alpha), t in zip(cells, tracks, strict=True) if n == 0 and t.state
        }
        for alpha, track in whole.items():
            point = _state(track).standing.point
            self._points[alpha] = (np.flatnonzero(point), point[point != 0])
        if refit:
            self._refit(list(whole.values()))
        return list(map(self._summarise, tracks, self._test_losses(tracks)))

    def _refit(self, fits: list[Track]) -> None:
        """Find the unpenalised loss on each support that is new."""
        new = {_support_key(_state(fit)): fit for fit in fits}
        new = {key: fit for key, fit in new.items() if key not in self._refits}
        tracks = [
            replace(self._refit_track(_state(fit).standing.point, fit.tol), state=fit.state)
            for fit in new.values()
        ]
        for key, track in zip(new, self._converge(tracks, restart=True), strict=True):
            standing = track.state.standing if track.state else None
            self._refits[key] = (
                standing.value if standing and standing.residual <= track.tol else np.nan
            )

    def _test_losses(self, tracks: list[Track]) -> list[float]:
        data, losses, requests = self._data, [np.nan] * len(tracks), {}
        for position, track in enumerate(tracks):
            if track.state and (rows := self._splits[track.number].test):
                factors = data.layout.split(track.state.standing.point)
                request = data.product_request(track.number, factors, range(len(factors)), 0.0)
                requests[position] = request._replace(rows=rows, degrees=rows.size)
        answers = data.answer("test", list(requests.values())) if requests else []
        for (position, request), answer in zip(requests.items(), answers, strict=True):
            track = tracks[position]
            losses[position] = data.run("test-loss", _loss, track, data.layout.join(answer))
            losses[position] += data.layout.entries * np.log(request.scale)
        return losses

    def _summarise(self, track: Track, test_loss: float) -> PathFit:
        if track.state is None:
            return PathFit(None, error=track.error)
        point, _, residual = track.state.standing
        factors = self._data.layout.split(point / self._data.sets[track.number].scale)
        refit_loss = self._refits.get(_support_key(track.state), np.nan)
        return PathFit(edge_table(factors), residual <= track.tol, residual, test_loss, refit_loss)

    def _track(self, number: int, alpha: float) -> Track:
        objective = replace(self._objective, alphas=(alpha * self._ratios).tolist(), penalty=L1())
        return Track(
            number,
            objective,
            max(self._tol, PATH_TOL * alpha * self._ratios.min()),
        )

    def _refit_track(self, point: Array, tol: float) -> Track:
        free = [0.0] * len(self._ratios)
        objective = replace(self._objective, alphas=free, penalty=L1(), support=point != 0)
        # The loss is then within a small fraction of one unit of log-likelihood per edge.
        return Track(0, objective, max(self._tol, min(tol, self._data.noise_alphas.min() / 10)))

    def _converge(self, tracks: list[Track], restart: bool = False) -> list[Track]:
        """Advance `tracks` in place. With `restart`, their states are from other objectives."""
        data = self._data
        due = [i for i, t in enumerate(tracks) if not t.error and (restart or t.state is None)]
        products: list[Array | None] = [None] * len(due)
        for rounds in range(MOST_ROUNDS + 1):
            jobs = [(tracks[i], product) for i, product in zip(due, products, strict=True)]
            advanced = self._each(_advance, [tracks[i].number for i in due], jobs)
            for i, (state, error) in zip(due, advanced, strict=True):
                tracks[i].state, tracks[i].error = state, error
            steps = {
                i: (t.number, t.state.proposal - t.state.standing.point, t.tol / 10)
                for i, t in enumerate(tracks)
                if t.state and t.state.proposal is not None
            }
            emit(Event("α search", "fit", len(tracks) - len(steps), len(tracks)))
            if not steps or rounds == MOST_ROUNDS:
                break
            due, products = list(steps), [*data.products(list(steps.values()))]
        return tracks

    def _each(self, function: Callable[..., Any], numbers: list[int], jobs: list[Any]) -> list[Any]:
        """`function(*job, surrogate)` as one task per job, with the surrogate of the job's set."""
        items = [(function, number, job) for number, job in zip(numbers, jobs, strict=True)]
        return self._data.passes.runner.map("solve", _with_surrogate, items, *self._data.surrogates)


def _with_surrogate(item: tuple[Callable[..., Any], int, Any], *surrogates: Surrogate) -> Any:
    function, number, job = item
    return function(*job, surrogates[number])


def _advance(track: Track, product: Array | None, surrogate: Surrogate) -> tuple[Round | None, str]:
    # A copy, so that the vectors which it caches do not stay with the track.
    objective = replace(track.objective)
    try:
        if product is None:
            return first_round(objective, surrogate, track.tol, track.state), ""
        return next_round(objective, surrogate, track.tol, _state(track), product), ""
    except np.linalg.LinAlgError as error:
        return None, str(error)


def _start_chain(tracks: list[Track], pilot: Round, surrogate: Surrogate) -> list[Track]:
    goals = [(replace(track.objective), track.tol) for track in tracks]
    try:
        states = chained_rounds(goals, surrogate, pilot)
    except np.linalg.LinAlgError:  # each track then starts by itself, and fails by itself
        return tracks
    return [replace(track, state=state) for track, state in zip(tracks, states, strict=True)]


def _empty_alpha(objective: Objective, state: Round, ratios: Array) -> float:
    layout = objective.layout
    gradients = layout.split(objective.at(state.standing.point, state.product).gradient)
    modes = zip(gradients, layout.fibres, ratios, strict=True)
    return max(
        (float(np.abs(np.triu(g, 1)).max() / (m * r)) for g, m, r in modes if len(g) > 1),
        default=0.0,
    )


def _loss(track: Track, product: Array) -> float:
    iterate = replace(track.objective).at(_state(track).standing.point, product)
    return iterate.value - iterate.penalty


def _support_key(state: Round) -> bytes:
    return np.packbits(state.standing.point != 0).tobytes()


def _state(track: Track) -> Round:
    if track.state is None:
        raise np.linalg.LinAlgError(track.error)
    return track.state
