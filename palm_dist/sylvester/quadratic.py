"""Stand-ins for Q that need no data."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from palm_dist.arrays import Array
from palm_dist.sylvester.layout import Layout
from palm_dist.sylvester.spectrum import cheapest_form
from palm_dist.sylvester.tensors import couple, symmetric

RUNAWAY = 1e5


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

    @property
    def layout(self) -> Layout:
        return Layout(tuple(len(gram) for gram in self.grams))

    def has_run_away(self, point: Array) -> bool:
        """Whether the factors are so large that the data must hold an exact dependence."""
        modes = zip(self.layout.split(point), self.grams, self.layout.fibres, strict=True)
        return any(np.max(b.diagonal() ** 2 * s.diagonal()) > RUNAWAY**2 * m for b, s, m in modes)

    def __call__(self, point: Array) -> Array:
        layout = self.layout
        factors = [cheapest_form(factor) for factor in layout.split(point)]
        diagonals = [
            np.einsum("ia,ia->a", b @ v, v) for b, v in zip(factors, self.bases, strict=True)
        ]
        modes = zip(self.grams, factors, self.bases, couple(self.couplings, diagonals), strict=True)
        return layout.join(symmetric(b @ s + (v * cross) @ v.T) for s, b, v, cross in modes)


class ExplicitQuadratic:
    """Q itself, from the Gram matrices and `statistics.cross_moments`. For short modes only."""

    def __init__(self, grams: list[Array], cross_moments: list[Array]) -> None:
        self._grams, self._layout = grams, Layout(tuple(map(len, grams)))
        self._blocks = {}
        pairs = itertools.combinations(enumerate(self._layout.sizes), 2)
        for ((k, rows), (j, columns)), moments in zip(pairs, cross_moments, strict=True):
            by_mode = moments.reshape(rows, columns, rows, columns).swapaxes(1, 2)
            self._blocks[k, j] = by_mode.reshape(rows**2, columns**2)

    def __call__(self, points: Array) -> Array:
        """Q of each row of `points`."""
        parts, products = self._layout.slices, np.zeros_like(points)
        for (k, j), block in self._blocks.items():
            products[:, parts[k]] += points[:, parts[j]] @ block.T
            products[:, parts[j]] += points[:, parts[k]] @ block
        for point, product in zip(points, products, strict=True):
            modes = zip(self._grams, *map(self._layout.split, (point, product)), strict=True)
            for gram, factor, total in modes:
                total[...] = symmetric(total + gram @ factor)
        return products


class Secant(NamedTuple):
    """A step, with the exact Q of it and Q̃ of it."""

    step: Array
    exact: Array
    approximate: Array


class CorrectedSurrogate:
    """Q̃ after a block BFGS update: exact on the span of the secants, and still convex.

    Q̂ = Q̃ − Q̃X (XᵀQ̃X)⁻¹ XᵀQ̃ + QX (XᵀQX)⁻¹ XᵀQ,  X the steps
    """

    def __init__(self, surrogate: Surrogate, secants: list[Secant]) -> None:
        self.surrogate = surrogate
        self._images = [secant.approximate for secant in secants] + [s.exact for s in secants]
        count = len(secants)
        inner = np.array([[s.step @ image for s in secants] for image in self._images])
        self._middle = np.zeros((2 * count, 2 * count))
        if count:
            approximate, exact = symmetric(inner[:count]), symmetric(inner[count:])
            span = _whitening(approximate)
            self._middle[:count, :count] = -span @ span.T
            span = span @ _whitening(span.T @ exact @ span)
            self._middle[count:, count:] = span @ span.T

    def __call__(self, step: Array) -> Array:
        product = self.surrogate(step)
        amounts = self._middle @ np.array([image @ step for image in self._images])
        for amount, image in zip(amounts, self._images, strict=True):
            product += amount * image
        return product


def _whitening(gram: Array) -> Array:
    """W with Wᵀ gram W = I, leaving out directions that rounding could have made."""
    lengths = np.sqrt(np.maximum(gram.diagonal(), 1e-300))
    values, vectors = np.linalg.eigh(gram / np.outer(lengths, lengths))
    kept = values > 1e-6
    return np.asarray(vectors[:, kept] / np.sqrt(values[kept]) / lengths[:, None])
