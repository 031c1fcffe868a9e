"""The samples' mean: a regression of each entry on the covariates and on cycles in time."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.passes import Passes
from palm_dist.engine.slabs import Slab
from palm_dist.errors import InputError
from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.tensor.data.cycles import Candidates, Cycles, Wave

# Cycles are tested on this many entries at most, evenly spread.
TESTED_ENTRIES = 2048
BLOCK_BYTES = 2**23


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
        changes = []
        for wave, amplitudes in zip(cycles.waves, frames[::2] + 1j * frames[1::2], strict=True):
            before, after = amplitudes[:-1], amplitudes[1:]
            size = np.linalg.norm(before) * np.linalg.norm(after)
            turn = np.vdot(before, after) / size if wave.frequency and size else 1.0
            change = np.multiply.outer(turn ** np.arange(steps) - 1, after[-1])
            changes += [change.real, change.imag]
        onward = replace(self, effects=np.moveaxis(np.array(changes), 1, mode + 1))
        return onward.drift({"time": aligned["time"]} if "time" in aligned else {})

    def snapshot(self) -> dict[str, Any]:
        """Plain data. The keys are part of the formats of checkpoints and of saved models."""
        cycles = self.cycles and {
            "waves": [list(wave) for wave in self.cycles.waves],
            "origin": self.cycles.origin,
            "span": self.cycles.span,
            "dated": self.cycles.is_dated,
            "centre": np.asarray(self.cycles.centre).tolist(),
        }
        return {
            "mean": self.average,
            "effects": self.effects,
            "cycles": cycles,
            "used share": self.used_share,
        }

    @classmethod
    def from_snapshot(cls, saved: Mapping[str, Any]) -> Self:
        if cycles := saved["cycles"]:
            waves = tuple(Wave(*wave) for wave in cycles["waves"])
            clock = cycles["origin"], cycles["span"], cycles["dated"]
            cycles = Cycles(waves, *clock, np.array(cycles["centre"]))
        return cls(saved["mean"], saved["effects"], cycles, saved["used share"])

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


def regress(passes: Passes, candidates: Candidates | None, checkpoint: Checkpoint) -> Mean:
    """The effects, by least squares in one pass. The average is left at zero.

    With no covariate and no candidate, it takes no pass.
    """
    design, times = map(passes.source.aligned.get, ("design", "time"))
    known = 1 + (0 if design is None else design.covariates.width)
    if saved := checkpoint.load("drift"):
        if not np.array_equal(saved["times"], np.asarray(times)):
            raise InputError(
                f"The checkpoint {checkpoint.path} comes from data at other times. Delete it, or "
                "choose another path."
            )
        return Mean.from_snapshot(saved)
    if known == 1 and candidates is None:
        return NO_DRIFT
    drift = _least_squares(passes, candidates, known)
    if drift.effects is not None:
        checkpoint.save("drift", drift.snapshot() | {"times": times})
    return drift


def _least_squares(passes: Passes, candidates: Candidates | None, known: int) -> Mean:
    """`known` counts the constant and the design's columns."""
    source = passes.source
    width = known + (candidates.cycles.width if candidates else 0)
    stride = source.window.stride if source.window else None
    gram, products, tested = passes.reduce(
        "regression", _products, candidates, width, stride, len(source)
    )
    if not np.isfinite(products).all():  # the next pass names the value
        return NO_DRIFT
    real = candidates.real(gram, tested, known) if candidates else []
    kept = [*range(1, known), *(known + 2 * k + part for k in real for part in (0, 1))]
    if not kept:
        return NO_DRIFT
    means = gram[0, kept] / gram[0, 0]
    centred = gram[np.ix_(kept, kept)] - np.outer(means, gram[0, kept])
    inverse = np.linalg.pinv(centred, rtol=1e-9, hermitian=True)
    effects = inverse @ (products[kept] - np.outer(means, products[0]))
    cycles = None
    if candidates and real:
        waves = tuple(candidates.cycles.waves[k] for k in real)
        cycles = replace(candidates.cycles, waves=waves, centre=means[known - 1 :])
    shape = (1, *source.shape[2:]) if source.window else source.shape[1:]
    rank = round(float(np.vdot(inverse, centred)))
    return Mean(NO_DRIFT.average, effects.reshape(-1, *shape), cycles, rank / gram[0, 0])


def _drift(design: Array, effects: Array) -> Array:
    if effects.shape[1] == 1:
        return np.tensordot(design, effects[:, 0], 1)
    return np.tensordot(design[:, 0], effects, 1)


def _products(
    slab: Slab, candidates: Candidates | None, width: int, stride: int | None, count: int
) -> list[Array]:
    """The columns' Gram matrix; the first `width` times the entries; all times the tested ones."""
    parts: list[tuple[Any, ...]] = []
    step = max(1, BLOCK_BYTES // (8 * slab.values[0, :stride].size + 2**11))  # and the columns
    for start in range(0, len(slab.values), step):
        parts.append(
            np.s_[start : start + step, :stride] if stride else np.s_[start : start + step,]
        )
    # Each step of a series counts once: for the first window of which it is a new part.
    if stride and slab.start + len(slab.values) == count and stride < slab.values.shape[1]:
        parts.append(np.s_[-1:, stride:])
    totals: list[Any] = [0.0, 0.0, 0.0]
    for part in parts:
        values = slab.values[part]
        rows = math.prod(values.shape[: len(part)])
        values, columns = values.reshape(rows, -1).astype(float, copy=False), [np.ones((rows, 1))]
        if "design" in slab.aligned:
            design = slab.aligned["design"][part]
            columns.append(design.reshape(rows, design.shape[-1]))
        if candidates:
            columns.append(candidates.columns(slab.aligned["time"][part].ravel()))
        matrix = np.hstack(columns)
        tested = np.linspace(0, values.shape[1] - 1, min(values.shape[1], TESTED_ENTRIES))
        with np.errstate(invalid="ignore", over="ignore"):
            totals[0] += matrix.T @ matrix
            totals[1] += matrix[:, :width].T @ values
            totals[2] += matrix.T @ values[:, tested.astype(int)]
    return totals
