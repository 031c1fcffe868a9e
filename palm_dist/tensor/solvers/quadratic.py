"""Stand-ins for Q that need no data."""

import functools
import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from palm_dist.arrays import Array
from palm_dist.tensor.algebra.eigen import cheapest_form
from palm_dist.tensor.algebra.machine import ROUNDING, SINGLE_ROUNDING
from palm_dist.tensor.algebra.modes import couple, symmetric
from palm_dist.tensor.algebra.packing import Packing, triangle

# A BFGS update rests on so many of the last steps.
MOST_SECANTS = 6
# Moving along the gauge costs nothing, so preconditioners weaken the modes' coupling by this share.
GAUGE = 0.01


@dataclass(frozen=True)
class Surrogate:
    """Q̃: the Q of a covariance that has the data's Gram matrices and power spectrum.

        Q̃(B)_k = sym(S_k B_k) + V_k diag(Σ_{l≠k} M_kl diag(V_lᵀ B_l V_l)) V_kᵀ

    Attributes
    ----------
    grams, bases
        S_k, and its eigenvectors V_k.
    couplings
        M_kl: the pair marginals of the mean power spectrum in the basis V_1 ⊗ … ⊗ V_K.
    """

    grams: list[Array]
    bases: list[Array]
    couplings: list[Array]
    is_exact = False

    @functools.cached_property
    def packing(self) -> Packing:
        return Packing(tuple(len(gram) for gram in self.grams))

    @property
    def data_grams(self) -> list[Array]:
        return self.grams

    @property
    def for_pilots(self) -> "Surrogate":
        """The one that a single fit has, so that a search measures the very same noise."""
        return self

    def has_run_away(self, point: Array) -> bool:
        """Whether the factors are so large that the data must hold an exact dependence."""
        modes = zip(self.packing.split(point), self.grams, self.packing.fibres, strict=True)
        return any(np.max(b.diagonal() ** 2 * s.diagonal()) > m / ROUNDING for b, s, m in modes)

    def __call__(self, point: Array) -> Array:
        packing = self.packing
        factors = [cheapest_form(factor) for factor in packing.split(point)]
        diagonals = [
            np.einsum("ia,ia->a", b @ v, v) for b, v in zip(factors, self.bases, strict=True)
        ]
        modes = zip(self.grams, factors, self.bases, couple(self.couplings, diagonals), strict=True)
        return packing.join(symmetric(b @ s + (v * cross) @ v.T) for s, b, v, cross in modes)


@dataclass(frozen=True)
class ExplicitQuadratic(Surrogate):
    """Q itself, for short modes only. `blocks` are `statistics.cross_moments`."""

    blocks: list[Array]
    is_exact = True

    @classmethod
    def of(cls, grams: list[Array], blocks: list[Array]) -> "ExplicitQuadratic":
        bases = [np.linalg.eigh(gram).eigenvectors for gram in grams]
        pairs = itertools.combinations([triangle(len(v)).outer_squares(v) for v in bases], 2)
        couplings = [left.T @ m @ right for (left, right), m in zip(pairs, blocks, strict=True)]
        return cls(grams, bases, couplings, blocks)

    @property
    def for_pilots(self) -> Surrogate:
        return Surrogate(self.grams, self.bases, self.couplings)

    def __call__(self, point: Array) -> Array:
        packing = self.packing
        factors, triangles = packing.split(point), [triangle(size) for size in packing.sizes]
        packed = [t.counts * b[t.rows, t.columns] for t, b in zip(triangles, factors, strict=True)]
        modes = zip(self.grams, factors, triangles, couple(self.blocks, packed), strict=True)
        return packing.join(symmetric(b @ s) + cross[t.places] for s, b, t, cross in modes)


@dataclass(frozen=True)
class ZeroQuadratic(Surrogate):
    """The Q of a linear data term, whose slope is the Gram matrices `slopes`."""

    slopes: list[Array]
    is_exact = True

    @classmethod
    def of(cls, slopes: list[Array]) -> "ZeroQuadratic":
        sizes = [len(slope) for slope in slopes]
        couplings = [np.zeros(pair) for pair in itertools.combinations(sizes, 2)]
        return cls([*map(np.zeros_like, slopes)], [*map(np.eye, sizes)], couplings, slopes)

    @property
    def data_grams(self) -> list[Array]:
        return self.slopes

    def __call__(self, point: Array) -> Array:
        return np.zeros_like(point)


class Secant(NamedTuple):
    """A step, with the exact Q of it and Q̃ of it."""

    step: Array
    exact: Array
    approximate: Array


class CorrectedSurrogate:
    """Q̃ after a block BFGS update (Schnabel 1983): exact on the secants' span, and convex.

    Q̂ = Q̃ − Q̃X (XᵀQ̃X)⁻¹ XᵀQ̃ + QX (XᵀQX)⁻¹ XᵀQ,  X the steps
    """

    def __init__(self, surrogate: Surrogate, secants: list[Secant]) -> None:
        self.surrogate, secants = surrogate, [] if surrogate.is_exact else secants
        self._images = [secant.approximate for secant in secants] + [s.exact for s in secants]
        self._middle = bfgs_middle(secants)

    def __call__(self, step: Array) -> Array:
        product = self.surrogate(step)
        amounts = self._middle @ np.array([image @ step for image in self._images])
        for amount, image in zip(amounts, self._images, strict=True):
            product += amount * image
        return product


def bfgs_middle(secants: list[Secant]) -> Array:
    """M such that Q̂ = Q̃ + UᵀMU, where U's rows are the approximate and then the exact images."""
    count = len(secants)
    middle = np.zeros((2 * count, 2 * count))
    if count:
        approximate = symmetric(
            np.array([[s.step @ t.approximate for s in secants] for t in secants])
        )
        exact = symmetric(np.array([[s.step @ t.exact for s in secants] for t in secants]))
        span = _whitening(approximate)
        middle[:count, :count] = -span @ span.T
        span = span @ _whitening(span.T @ exact @ span)
        middle[count:, count:] = span @ span.T
    return middle


def _whitening(gram: Array) -> Array:
    """W with Wᵀ gram W = I, leaving out directions that rounding could have made."""
    lengths = np.sqrt(np.maximum(gram.diagonal(), 1e-300))
    values, vectors = np.linalg.eigh(gram / np.outer(lengths, lengths))
    kept = values > len(values) * SINGLE_ROUNDING  # as for the rank of a matrix
    return np.asarray(vectors[:, kept] / np.sqrt(values[kept]) / lengths[:, None])
