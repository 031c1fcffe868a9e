"""Anderson mixing, which speeds up a fixed-point iteration as GMRES does a linear one."""

import numpy as np

from palm_dist.arrays import Array

DEPTH = 8


class Anderson:
    """After `restart`, call it with a state and the move that the plain iteration would make."""

    def __init__(self, state: Array) -> None:
        self._moves, self._targets = np.empty((2, DEPTH, len(state)), state.dtype)
        self._gram = np.empty((DEPTH, DEPTH))

    def restart(self, weights: Array) -> None:
        """Measure moves as ‖weights · move‖. The plain iteration must never lengthen that."""
        self._weights, self._seen = weights, 0

    def __call__(self, state: Array, move: Array) -> Array:
        """The next state: the mix of the recent targets whose mixed move is shortest."""
        row, count = self._seen % DEPTH, min(self._seen + 1, DEPTH)
        np.multiply(move, self._weights, out=self._moves[row])
        np.add(state, move, out=self._targets[row])
        self._gram[row, :count] = self._gram[:count, row] = self._moves[:count] @ self._moves[row]
        gram = self._gram[:count, :count]
        best = int(gram.diagonal().argmin())
        if not 0 < gram[row, row] <= 4 * gram[best, best]:  # mixing has misled us: start afresh
            self._seen = 0
            return np.array(self._targets[best])
        self._seen += 1
        shares = np.linalg.solve(gram + 1e-5 * np.diag(gram.diagonal()), np.ones(count))
        return np.asarray((shares / shares.sum()).astype(state.dtype) @ self._targets[:count])
