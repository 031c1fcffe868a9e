"""The pairs' levels where a mode is too long for a matrix of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from palm_dist.arrays import Array
from palm_dist.tensor.data.noise import ModeNoise


@dataclass(frozen=True)
class PairScales:
    """Each pair's noise over its mode's typical one, from a few numbers for each slice."""

    modes: list[ModeNoise]

    @classmethod
    def of(cls, modes: list[ModeNoise]) -> "PairScales":
        return cls([m._replace(observations=m.observations * m.typical**2) for m in modes])

    def widened(self, kept: list[Array]) -> "PairScales":
        """With more slices, of scale 0, wherever `kept` is false."""
        modes = []
        for mode, mask in zip(self.modes, kept, strict=True):
            s, q, c, by_slice = parts = np.zeros((4, len(mask)))
            parts[:, mask] = mode.s, mode.q, mode.c, mode.by_slice
            modes.append(mode._replace(s=s, q=q, c=c, by_slice=by_slice))
        return PairScales(modes)

    def matrix(self, mode: int, factor: Any) -> Any:
        """Of all pairs or, if `factor` is sparse, of those that it has."""
        if not sp.issparse(factor):
            return self(mode, *np.indices(factor.shape, sparse=True))
        entries = factor.nonzero()
        return sp.csr_array((self(mode, *entries), entries), factor.shape)

    def __call__(self, mode: int, rows: Array, columns: Array) -> Array:
        return self.modes[mode].std_at(rows, columns)
