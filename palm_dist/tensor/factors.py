"""Factors for experiments, as in the SG-PALM paper. Each is symmetric and positive definite."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from palm_dist.arrays import Array
from palm_dist.errors import InputError
from palm_dist.tensor.algebra.modes import outer_sum, symmetric


def ar1_factor(size: int, rho: float = 0.6) -> Array:
    """A chain: the inverse of the matrix with entries rho^|i − j|."""
    _require_correlation(rho)
    neighbours = np.eye(size, k=1) + np.eye(size, k=-1)
    diagonal = 1 + rho**2 * (neighbours.sum(axis=1) - 1)
    return np.asarray((np.diag(diagonal) - rho * neighbours) / (1 - rho**2))


def star_block_factor(size: int, rho: float = 0.6, block: int = 4) -> Array:
    """Stars of `block` nodes: the inverse of a matrix with rho to the hub, rho² between leaves."""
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
    return 2 * np.eye(size) - np.eye(size, k=1) - np.eye(size, k=-1)


def checked_factors(psi: Sequence[Any]) -> list[Array]:
    """Copies of a user's factors, if they make a distribution."""
    factors = [np.asarray(factor, dtype=np.float64) for factor in psi]
    if not factors:
        raise InputError("psi must be a list of matrices, one per mode; it is empty.")
    for k, factor in enumerate(factors):
        if factor.ndim != 2 or not 0 < len(factor) == factor.shape[1]:
            raise InputError(f"psi[{k}] must be a square matrix, but has shape {factor.shape}.")
        if not np.isfinite(factor).all():
            raise InputError(f"psi[{k}] holds NaN or infinity.")
        if np.abs(factor - factor.T).max() > 1e-10 * np.abs(factor).max():
            raise InputError(f"psi[{k}] is not symmetric.")
    roots = np.abs(outer_sum([np.linalg.eigvalsh(factor) for factor in factors]))
    if roots.min() <= 1e-13 * roots.max():
        raise InputError("The Kronecker sum of psi is singular, so there is no such distribution.")
    if sum(factor.diagonal().min() for factor in factors) <= 0:
        raise InputError("The Kronecker sum of psi must have a positive diagonal.")
    return [symmetric(factor) for factor in factors]


def _require_correlation(rho: float) -> None:
    if not -1 < rho < 1:
        raise InputError(f"rho must lie strictly between −1 and 1; got {rho!r}.")
