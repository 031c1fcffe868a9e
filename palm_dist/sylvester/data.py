"""Standardised samples as the solvers see them: each question is a pass of dask tasks."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.finite import require_finite
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner, Shared
from palm_dist.engine.slabs import Slab
from palm_dist.errors import InputError
from palm_dist.io.checkpoint import Checkpoint
from palm_dist.io.source import Source
from palm_dist.sylvester import statistics
from palm_dist.sylvester.layout import Layout
from palm_dist.sylvester.quadratic import Surrogate
from palm_dist.sylvester.solver import Result
from palm_dist.sylvester.tensors import symmetric

# Below this length of mode, BLAS threads cost more than they give.
WIDE_MODE = 200
SINGLE_PRECISION = 1e-7


class Standardisation(NamedTuple):
    """Y = (X − mean) / scale, its degrees of freedom n, and its Gram matrices S_k."""

    mean: Array
    scale: float
    degrees: int
    grams: list[Array]


class TensorData:
    """Implements `solver.Data`. Making one costs a pass, unless the checkpoint holds its result."""

    def __init__(
        self, source: Source, runner: Runner, center: bool, checkpoint: Checkpoint
    ) -> None:
        self.layout = Layout(source.shape[1:])
        _require_memory(source, self.layout, runner)
        self.passes = Passes(source, runner, checkpoint=checkpoint)
        self._runner, self._checkpoint = runner, checkpoint
        known: Standardisation | None = checkpoint.load("standardisation", [Standardisation])
        if known is None:
            known = self._standardise(center)
            checkpoint.save("standardisation", known)
        self.mean, self.scale, self.degrees, self.grams = known
        self._shared_mean = runner.share(self.mean)
        self._surrogate: Shared | None = None

    @property
    def variances(self) -> list[Array]:
        """The mean square of each slice of Y, by mode."""
        return [s.diagonal() / m for s, m in zip(self.grams, self.layout.fibres, strict=True)]

    def surrogate(self) -> Shared:
        if self._surrogate is None:
            surrogate = self._checkpoint.load("surrogate", [Surrogate])
            if surrogate is None:
                bases = self.run("eigenvectors", _eigenvectors, self.grams)
                couplings = (
                    self._pass("spectrum", statistics.spectrum, (bases,)) if bases[1:] else []
                )
                surrogate = Surrogate(self.grams, bases, couplings)
                self._checkpoint.save("surrogate", surrogate)
            self._surrogate = self._runner.share(surrogate)
        return self._surrogate

    def product(
        self,
        label: str,
        factors: Sequence[Array | None],
        modes: Sequence[int],
        error: float,
        then: Callable[..., Any] | None = None,
        *arguments: Any,
    ) -> Any:
        # Late steps are so small that single precision, at twice the speed, loses nothing.
        size = sum(np.abs(factor).sum(axis=1).max() for factor in factors if factor is not None)
        is_rough = SINGLE_PRECISION * size * max(v.max() for v in self.variances) <= error
        return self._pass(
            label,
            statistics.product,
            (list(factors), list(modes), bool(is_rough)),
            finish=then,
            finish_arguments=arguments,
        )

    def run(self, label: str, function: Callable[..., Result], *arguments: Any) -> Result:
        is_wide = max(self.layout.sizes) >= WIDE_MODE
        return self._runner.call(label, function, *arguments, wide=is_wide)

    def _pass(self, label: str, statistic: Callable[..., Any], inputs: Any, **options: Any) -> Any:
        settings = (statistic, self.scale, self.degrees, inputs)
        return self.passes.reduce(label, _slab_average, self._shared_mean, settings, **options)

    def _standardise(self, center: bool) -> Standardisation:
        source = self.passes.source
        centring = "none" if not center else "entries" if len(source) > 1 else "grand"
        found = self.passes.reduce(
            "moments", _slab_moments, centring, combine=statistics.merge_moments
        )
        total = float(np.trace(found.grams[0]))
        if not math.isfinite(total):
            require_finite(source, self._runner)
            raise InputError(f"The squares of the values of {source.name} overflow. Rescale them.")
        for k, (gram, axis) in enumerate(zip(found.grams, source.axes[1:], strict=True)):
            if (flat := np.flatnonzero(gram.diagonal() <= 1e-28 * total)).size:
                raise InputError(
                    f"{source.name} has no variance in {flat.size} slice(s) of mode {k}"
                    f"{f' ({axis.name})' if axis.name else ''}; the first is index "
                    f"{axis.describe(int(flat[0]))}. Drop them: no model can be fitted to them."
                )
        degrees = len(source) - (centring == "entries")
        variance = total / (degrees * self.layout.entries)
        grams = [symmetric(gram) / (variance * degrees) for gram in found.grams]
        return Standardisation(found.mean, math.sqrt(variance), degrees, grams)


def _require_memory(source: Source, layout: Layout, runner: Runner) -> None:
    factors = 8 * sum(size**2 for size in layout.sizes)
    runner.require_memory(
        (48 + source.dtype.itemsize) * layout.entries + 4 * factors,
        f"One sample of shape {layout.sizes}",
        "Use smaller samples (check which axis holds them), or workers with more memory.",
    )
    runner.require_memory(
        45 * factors + 32 * layout.entries,
        f"Solving for factors of sizes {layout.sizes}",
        "Shorten the longest mode, or use workers with more memory.",
    )


def _slab_moments(slab: Slab, centring: str) -> statistics.Moments:
    if centring == "entries":
        return statistics.moments(slab.values)
    with np.errstate(invalid="ignore"):
        first = np.float64(slab.values.flat[0])  # so that a constant tensor deviates by exactly 0
        level = first + (slab.values - first).mean() if centring == "grand" else 0.0
    return statistics.moments(slab.values, np.full(slab.values.shape[1:], level))


def _slab_average(slab: Slab, mean: Array, settings: tuple[Any, ...]) -> list[Array]:
    statistic, scale, degrees, inputs = settings
    return [total / degrees for total in statistic(slab.values, mean, scale, *inputs)]


def _eigenvectors(grams: list[Array]) -> list[Array]:
    return [np.linalg.eigh(gram).eigenvectors for gram in grams]
