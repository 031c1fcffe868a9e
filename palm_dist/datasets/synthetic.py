"""Material for experiments, as in the SG-PALM paper: positive definite factors, and movies."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from palm_dist.arrays import Array
from palm_dist.errors import InputError, require_count, require_room


def ar1_factor(size: int, rho: float = 0.6) -> Array:
    """A chain: the inverse of the matrix with entries rho^|i − j|."""
    _require_size(size)
    _require_correlation(rho)
    neighbours = np.eye(size, k=1) + np.eye(size, k=-1)
    diagonal = 1 + rho**2 * (neighbours.sum(axis=1) - 1)
    return np.asarray((np.diag(diagonal) - rho * neighbours) / (1 - rho**2))


def star_block_factor(size: int, rho: float = 0.6, block: int = 4) -> Array:
    """Stars of `block` nodes: the inverse of a matrix with rho to the hub, rho² between leaves."""
    _require_size(size)
    _require_correlation(rho)
    if block < 1:
        raise InputError(f"block must be at least 1; got {block!r}.")
    nodes = np.arange(size)
    links = np.zeros((size, size))
    links[nodes, nodes // block * block] = nodes % block > 0
    links += links.T
    return np.asarray((np.diag(1 + rho**2 * (links.sum(axis=1) - 1)) - rho * links) / (1 - rho**2))


def random_sparse_factor(size: int, n_edges: int | None = None, random_state: Any = None) -> Array:
    """An Erdős–Rényi graph's Laplacian, with weights in [0.6, 0.8], plus I/4.

    It has `n_edges` edges; by default as many as nodes, where there is room.
    """
    _require_size(size)
    generator = np.random.default_rng(random_state)
    rows, columns = np.triu_indices(size, 1)
    n_edges = min(size, len(rows)) if n_edges is None else n_edges
    if not 0 <= n_edges <= len(rows):
        raise InputError(f"{size} nodes have room for 0 to {len(rows)} edges, not {n_edges}.")
    chosen = generator.choice(len(rows), n_edges, replace=False)
    weights = np.zeros((size, size))
    weights[rows[chosen], columns[chosen]] = generator.uniform(0.6, 0.8, n_edges)
    weights += weights.T
    return np.asarray(np.diag(weights.sum(axis=1) + 0.25) - weights)


def diffusion_factor(size: int) -> Array:
    """The stencil [−1, 2, −1]. With it in each mode, samples solve Poisson's equation for noise."""
    _require_size(size)
    return 2 * np.eye(size) - np.eye(size, k=1) - np.eye(size, k=-1)


def simulate_convection_diffusion(
    frames: int,
    shape: Sequence[int],
    theta: float,
    epsilon: float,
    *,
    noise: float = 1.0,
    dt: float = 1.0,
    spacing: float = 1.0,
    initial: Array | None = None,
    random_state: Any = None,
) -> Array:
    """A movie of shape (frames, *shape): the steps that follow `initial`, by default zero."""
    require_grid(dt, spacing)
    if frames < 1 or not shape or min(shape) < 1 or not (theta >= 0 and noise >= 0):
        raise InputError("frames and shape must be positive, and theta and noise not negative.")
    if initial is not None and np.shape(initial) != tuple(shape):
        raise InputError(f"initial has shape {np.shape(initial)}, not {tuple(shape)}.")
    _require_movie(frames, shape)
    bands = stencil_bands(theta * dt / spacing**2, epsilon * dt / (2 * spacing), len(shape))
    factors = [scipy.sparse.diags_array(bands, offsets=[-1, 0, 1], shape=(n, n)) for n in shape]
    # kronsum puts its second argument on the slower axis.
    operator = functools.reduce(scipy.sparse.kronsum, reversed(factors))
    solver = scipy.sparse.linalg.splu(operator.tocsc(), permc_spec="MMD_AT_PLUS_A")
    movie = noise * np.random.default_rng(random_state).standard_normal((frames, math.prod(shape)))
    state = 0.0 if initial is None else np.ravel(initial)
    for frame in movie:
        frame[:] = state = solver.solve(state + frame)
    return movie.reshape(frames, *shape)


def simulate_solar_movies(
    n_movies: int, frames: int = 13, size: int = 100, channels: int = 7, random_state: Any = None
) -> Array:
    """Simulated stand-ins for the SG-PALM paper's movies: (n_movies, frames, size, size, channels).

    Each channel is a drifting, diffusing field that shares its noise with its neighbours. The
    movies are consecutive stretches of one run, after the run has settled.
    """
    generator, settling = np.random.default_rng(random_state), 100
    _require_movie(n_movies * frames, (size, size, channels))
    movies = np.empty((n_movies * frames, size, size, channels), np.float32)
    field: Any = 0.0
    for channel in range(channels):
        run = simulate_convection_diffusion(
            settling + len(movies), (size, size), 0.5, 0.2, random_state=generator
        )
        movies[..., channel] = field = 0.6 * field + run[settling:]
    return movies.reshape(n_movies, frames, size, size, channels)


def stencil_bands(diffusion: float, convection: float, dimensions: int) -> list[float]:
    """The diagonals of A (see `tensor.convection_diffusion`), from Δt θ/h² and Δt ε/(2h)."""
    return [convection - diffusion, 1 / dimensions + 2 * diffusion, -convection - diffusion]


def require_grid(dt: float, spacing: float) -> None:
    if not (dt > 0 and spacing > 0):
        raise InputError(f"dt and spacing must be positive; got {dt!r} and {spacing!r}.")


def _require_size(size: int) -> None:
    require_count("size", size)
    require_room(24 * int(size) ** 2, f"A dense factor of size {size:,}", "Make it smaller.")


def _require_movie(frames: int, shape: Sequence[int]) -> None:
    needed = 8 * math.prod(map(float, (frames, *shape)))
    require_room(needed, f"A movie of {frames:,} frames of {tuple(shape)}", "Make it smaller.")


def _require_correlation(rho: float) -> None:
    if not -1 < rho < 1:
        raise InputError(f"rho must lie strictly between −1 and 1; got {rho!r}.")
