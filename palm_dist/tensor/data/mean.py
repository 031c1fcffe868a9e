"""The samples' mean: a regression of each entry on the covariates and on cycles in time."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.slabs import Slab
from palm_dist.nuisance.cycles import Cycles
from palm_dist.nuisance.regression import Regression, regress
from palm_dist.tensor.algebra.machine import OUTER_CACHE, blocks_of


@dataclass(frozen=True, eq=False)
class Mean:
    """`average`, plus `effects` times the columns of `aligned["design"]` and then of `cycles`.

    Where `aligned` has no `design`, or no `time`, those columns are at their average, zero.

    Attributes
    ----------
    effects : (q, d_1, d_2, …, d_K), or None
        For windows, (q, 1, d_2, …, d_K): each step has its own covariates, with the same effects.
    used_share
        Of the samples' degrees of freedom, the share that estimating the effects took.
    """

    average: Array
    effects: Array | None = None
    cycles: Cycles | None = None
    used_share: float = 0.0

    def of(self, aligned: Mapping[str, Array]) -> Array:
        """Shape (n or 1, d_1, …, d_K)."""
        return np.asarray(self.average[np.newaxis] + self.drift(aligned))

    def drift(self, aligned: Mapping[str, Array]) -> Array | float:
        """The mean less `average`. `aligned` has a row per sample, or per step of each."""
        design = self._design(aligned)
        return 0.0 if design is None or self.effects is None else _drift(design, self.effects)

    def without_drift(self, slab: Slab, start: int = 0, stop: int | None = None) -> Any:
        """The slab's samples `start` to `stop` less their drift, worked out as they are sliced."""
        design = self._design({name: rows[start:stop] for name, rows in slab.aligned.items()})
        if design is None or self.effects is None:
            return slab.values[start:stop]
        return _WithoutDrift(slab.values[start:stop], design, self.effects)

    def turning(self, aligned: Mapping[str, Array], mode: int, steps: int) -> Array | float:
        """What the cycles add to the last frame's mean along `mode`, in it and the next frames.

        Each wave goes on turning as it does from frame to frame, as in windows cut by hand.
        """
        cycles, effects = self.cycles, self.effects
        if steps == 1 or cycles is None or effects is None or effects.shape[1] == 1:
            return 0.0
        frames = np.moveaxis(effects[-cycles.width :], mode + 1, 1)
        waves, changes = frames[cycles.waves], np.zeros((cycles.width, steps, *frames.shape[2:]))
        for k, amplitudes in enumerate(waves[::2] + 1j * waves[1::2]):
            before, after = amplitudes[:-1], amplitudes[1:]
            size = np.linalg.norm(before) * np.linalg.norm(after)
            turn = np.vdot(before, after) / size if size else 1.0
            change = np.multiply.outer(turn ** np.arange(steps) - 1, after[-1])
            changes[2 * k : 2 * k + 2] = change.real, change.imag
        onward = replace(self, effects=np.moveaxis(changes, 1, mode + 1))
        return onward.drift({"time": aligned["time"]} if "time" in aligned else {})

    def _design(self, aligned: Mapping[str, Array]) -> Array | None:
        """Shape (n, steps or 1, q)."""
        given, times = aligned.get("design"), aligned.get("time") if self.cycles else None
        if self.effects is None or (given is None and times is None):
            return None
        parts = []
        if given is not None:
            parts.append((slice(given.shape[-1]), given))
        if self.cycles and times is not None:
            parts.append((slice(-self.cycles.width, None), self.cycles.columns(times)))
        parts = [(where, x if x.ndim == 3 else x[:, np.newaxis]) for where, x in parts]
        design = np.zeros((*max(x.shape[:2] for _, x in parts), len(self.effects)))
        for where, columns in parts:
            design[..., where] = columns
        return design


NO_DRIFT: Mean = Mean(np.zeros(()))


@dataclass(frozen=True)
class _WithoutDrift:
    values: Array
    design: Array
    effects: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice) -> Array:
        values, drift = self.values[rows], _drift(self.design[rows], self.effects)
        # A second array of this size would cost ten times the arithmetic, in fresh pages.
        out = drift if drift.shape == values.shape else None
        return np.asarray(np.subtract(values, drift, out=out))


def estimate_drift(passes: Passes, cycles: Cycles | None, is_gappy: Array | None = None) -> Mean:
    """The effects of the covariates and the `cycles`, if there are any. The average is left at 0.

    `is_gappy` has the shape of a sample, and says which of its entries may be NaN.
    """
    source, design = passes.source, passes.source.aligned.get("design")
    given = 0 if design is None else design.covariates.width
    if not (width := given + (cycles.width if cycles else 0)):
        return NO_DRIFT
    stride, lags = (source.window.stride, (0,)) if source.window else (None, ())
    gappy = None if is_gappy is None else np.flatnonzero(is_gappy.any(axis=lags))
    blocks = partial(_blocks, cycles, stride, len(source))
    name = "regression" if gappy is None else "observed-regression"
    found = passes.cached(name, Regression, partial(regress, passes, blocks, width, gappy))
    effects = found.effects.reshape(width, *(1,) * len(lags), *source.shape[1 + len(lags) :])
    cycles = cycles and replace(cycles, centre=found.centre[given:])
    return Mean(NO_DRIFT.average, effects, cycles, found.whitening.shape[1] / found.n_rows)


def _drift(design: Array, effects: Array) -> Array:
    if effects.shape[1] == 1:
        return np.tensordot(design, effects[:, 0], 1)
    return np.tensordot(design[:, 0], effects, 1)


def _blocks(
    cycles: Cycles | None, stride: int | None, count: int, slab: Slab
) -> Iterator[tuple[Array, Array]]:
    """The design and the entries of a few samples at a time or, for windows, of a few steps."""
    entries = slab.values[0, :stride].size + 256  # and the columns
    runs = blocks_of(len(slab.values), entries, OUTER_CACHE)
    parts: list[tuple[Any, ...]] = [np.s_[run, :stride] if stride else (run,) for run in runs]
    # Each step of a series counts once: for the first window of which it is a new part.
    if stride and slab.start + len(slab.values) == count and stride < slab.values.shape[1]:
        parts.append(np.s_[-1:, stride:])
    for part in parts:
        values = slab.values[part]
        rows = math.prod(values.shape[: len(part)])
        columns = [] if cycles is None else [cycles.columns(slab.aligned["time"][part].ravel())]
        if "design" in slab.aligned:
            design = slab.aligned["design"][part]
            columns.insert(0, design.reshape(rows, design.shape[-1]))
        yield np.hstack(columns), values.reshape(rows, -1).astype(float, copy=False)
