"""Standardised samples as the solvers see them: each question is a pass of dask tasks."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.finite import require_finite
from palm_dist.engine.passes import Passes
from palm_dist.engine.runner import Runner, Shared
from palm_dist.engine.slabs import Slab
from palm_dist.engine.subsets import Subset
from palm_dist.engine.sums import combine_present
from palm_dist.errors import InputError
from palm_dist.io.source import Source
from palm_dist.io.store.checkpoint import Checkpoint
from palm_dist.tensor.algebra.modes import symmetric
from palm_dist.tensor.algebra.packing import Layout
from palm_dist.tensor.data import statistics
from palm_dist.tensor.data.statistics import Moments
from palm_dist.tensor.fit.default_alpha import noise_alphas
from palm_dist.tensor.solvers.protocols import Result
from palm_dist.tensor.solvers.quadratic import ExplicitQuadratic, Surrogate

# Below this length of mode, BLAS threads cost more than they give.
WIDE_MODE = 200
SINGLE_PRECISION = 1e-7
# The spreads of a mode's slices may differ by this factor at most.
WIDEST_RANGE = 1e4
PRODUCTS_IN_A_SEARCH, EXPLICIT_BYTES = 25, 160 * 2**20


class Standardisation(NamedTuple):
    """Y = (X − mean) / scale, its degrees of freedom n, and its Gram matrices S_k."""

    mean: Array
    scale: float
    degrees: int
    grams: list[Array]


class Request(NamedTuple):
    """`statistic(samples, mean, scale, *inputs)` over `rows`, standardised as set `number` is."""

    number: int
    rows: Subset | None
    statistic: Callable[..., list[Array]]
    scale: float
    degrees: int
    inputs: tuple[Any, ...]


class TensorData:
    """Implements `solver.Data`. Making one costs a pass, unless the checkpoint holds its result.

    Set 0 is all the samples. A search adds `subsets`, if only an empty list of them. All the sets
    share the same passes.
    """

    def __init__(
        self,
        source: Source,
        runner: Runner,
        center: bool,
        checkpoint: Checkpoint,
        subsets: Sequence[Subset | None] | None = None,
    ) -> None:
        self.layout = Layout(source.shape[1:])
        is_search, subsets = subsets is not None, subsets or ()
        _require_memory(source, self.layout, runner, len(subsets))
        self.passes = Passes(source, runner, checkpoint=checkpoint)
        self._runner, self._checkpoint, self._rows = runner, checkpoint, [None, *subsets]
        self.sets: list[Standardisation] = checkpoint.load("standardisation", [Standardisation])
        if self.sets is None:
            self.sets = self._standardise(center)
            checkpoint.save("standardisation", self.sets)
        self.mean, self.scale, self.degrees, self.grams = self.sets[0]
        self._means = runner.share([known.mean for known in self.sets])
        self._is_explicit = is_search and self._is_explicit_cheaper()

    @functools.cached_property
    def noise_alphas(self) -> Array:
        source = self.passes.source
        degrees = self.degrees * source.distinct_samples / len(source)
        return noise_alphas(self._variances(0), degrees)

    @functools.cached_property
    def surrogates(self) -> list[Shared]:
        """Q̃ of each set. In a search on short modes, it is Q itself."""
        grams = [known.grams for known in self.sets]
        if self._is_explicit:
            requests = [self._request(n, statistics.cross_moments) for n in range(len(grams))]
            moments = self.answer("cross", requests) if len(grams[0]) > 1 else [[]] * len(grams)
            return list(map(self._runner.share, self.run("blocks", _explicit, grams, moments)))
        surrogates = self._checkpoint.load("surrogate", [Surrogate])
        if surrogates is None:
            bases = self.run("eigenvectors", _eigenvectors, grams)
            couplings: list[list[Array]] = [[] for _ in bases]
            if len(self.layout.sizes) > 1:
                requests = [self._request(i, statistics.spectrum, v) for i, v in enumerate(bases)]
                couplings = self.answer("spectrum", requests)
            surrogates = list(map(Surrogate, grams, bases, couplings))
            self._checkpoint.save("surrogate", surrogates)
        return [self._runner.share(surrogate) for surrogate in surrogates]

    def surrogate(self) -> Shared:
        return self.surrogates[0]

    def product(
        self,
        label: str,
        factors: Sequence[Array | None],
        modes: Sequence[int],
        error: float,
        then: Callable[..., Any] | None = None,
        *arguments: Any,
    ) -> Any:
        request = self.product_request(0, factors, modes, error)
        return self.passes.reduce(
            label, _answer, self._means, request, finish=then, finish_arguments=arguments
        )

    def product_request(
        self, number: int, factors: Sequence[Array | None], modes: Sequence[int], error: float
    ) -> Request:
        # Late steps are so small that single precision, at twice the speed, loses nothing.
        size = sum(np.abs(factor).sum(axis=1).max() for factor in factors if factor is not None)
        is_rough = SINGLE_PRECISION * size * max(map(np.max, self._variances(number))) <= error
        return self._request(number, statistics.product, list(factors), list(modes), is_rough)

    def products(self, steps: list[tuple[int, Array, float]]) -> list[Array]:
        """For each (set, point, error), the set's Q(point). It takes one pass at most."""
        if self._is_explicit:
            return self.run("gradients", _explicit_products, steps, *self.surrogates)
        modes = range(len(self.layout.sizes))
        requests = [self.product_request(n, self.layout.split(x), modes, e) for n, x, e in steps]
        return [self.layout.join(answer) for answer in self.answer("gradients", requests)]

    def answer(self, label: str, requests: list[Request]) -> list[list[Array]]:
        """One pass for all of `requests`."""
        answers: list[list[Array]] = self.passes.reduce(label, _answers, self._means, requests)
        return answers

    def run(self, label: str, function: Callable[..., Result], *arguments: Any) -> Result:
        is_wide = max(self.layout.sizes) >= WIDE_MODE
        return self._runner.call(label, function, *arguments, wide=is_wide)

    def _is_explicit_cheaper(self) -> bool:
        """Whether one pass that writes Q out costs less than the products of a search would."""
        sizes = self.layout.sizes
        sides = [rows * columns for rows, columns in itertools.combinations(sizes, 2)]
        size = 8 * len(self.sets) * sum(side**2 for side in sides)
        room = min(EXPLICIT_BYTES, self._runner.task_memory // 16)
        return size <= room and sum(sides) <= 4 * sum(sizes) * PRODUCTS_IN_A_SEARCH

    def _variances(self, number: int) -> list[Array]:
        """The mean square of each slice of Y, by mode."""
        grams = self.sets[number].grams
        return [gram.diagonal() / m for gram, m in zip(grams, self.layout.fibres, strict=True)]

    def _request(self, number: int, statistic: Callable[..., Any], *inputs: Any) -> Request:
        known = self.sets[number]
        return Request(number, self._rows[number], statistic, known.scale, known.degrees, inputs)

    def _standardise(self, center: bool) -> list[Standardisation]:
        source = self.passes.source
        centring = "none" if not center else "entries" if len(source) > 1 else "grand"
        merge = functools.partial(combine_present, statistics.merge_moments)
        found = self.passes.reduce("moments", _moments, centring, self._rows, combine=merge)
        if not math.isfinite(np.trace(found[0].grams[0])):
            require_finite(source, self._runner)
            raise InputError(f"The squares of the values of {source.name} overflow. Rescale them.")
        sets = []
        for moments, rows in zip(found, self._rows, strict=True):
            _require_variance(moments.grams, source, rows)
            degrees = moments.samples - (centring == "entries")
            variance = np.trace(moments.grams[0]) / (degrees * self.layout.entries)
            grams = [symmetric(gram) / (variance * degrees) for gram in moments.grams]
            sets.append(Standardisation(moments.mean, math.sqrt(variance), degrees, grams))
        return sets


def _require_variance(grams: list[Array], source: Source, rows: Subset | None) -> None:
    """The model has one noise level, so a slice far fainter than the rest has no place in it."""
    for k, (gram, axis) in enumerate(zip(grams, source.axes[1:], strict=True)):
        variances = gram.diagonal()
        if not (faint := np.flatnonzero(variances * WIDEST_RANGE**2 <= variances.max())).size:
            continue
        first, mode = int(faint[0]), f"mode {k}{f' ({axis.name})' if axis.name else ''}"
        place = f"{faint.size} slice(s) of {mode}; the first is index {axis.describe(first)}"
        if rows is not None:
            raise InputError(
                f"A fold or subsample of {source.name} has next to no variance in {place}. "
                "Choose α by the extended BIC, which uses all the samples."
            )
        if variances[first] <= 1e-28 * variances.max():
            raise InputError(f"{source.name} has no variance in {place}. Drop such slices.")
        raise InputError(
            f"{source.name} has next to no variance in {place}, whose spread is "
            f"{math.sqrt(variances[first] / variances.max()):.0e} of the widest slice's. If the "
            "slices are in different units, scale each to a similar spread; otherwise drop these."
        )


def _require_memory(source: Source, layout: Layout, runner: Runner, subsets: int) -> None:
    factors = 8 * sum(size**2 for size in layout.sizes)
    runner.require_memory(
        (48 + 24 * subsets + source.dtype.itemsize) * layout.entries + 4 * factors,
        f"One sample of shape {layout.sizes}",
        "Use smaller samples (check which axis holds them), or workers with more memory.",
    )
    runner.require_memory(
        48 * factors + 32 * layout.entries,
        f"Solving for factors of sizes {layout.sizes}",
        "Shorten the longest mode, or use workers with more memory.",
    )


def _moments(slab: Slab, centring: str, subsets: list[Subset | None]) -> list[Moments | None]:
    about = None
    if centring != "entries":
        with np.errstate(invalid="ignore"):
            first = np.float64(slab.values.flat[0])  # so that a constant deviates by exactly 0
            level = first + (slab.values - first).mean() if centring == "grand" else 0.0
        about = np.full(slab.values.shape[1:], level)
    parts = (slab.take(rows).values for rows in subsets)
    return [statistics.moments(part, about) if len(part) else None for part in parts]


def _answer(slab: Slab, means: list[Array], request: Request) -> list[Array]:
    samples, mean = slab.take(request.rows).values, means[request.number]
    totals = request.statistic(samples, mean, request.scale, *request.inputs)
    return [np.divide(total, request.degrees, out=total) for total in totals]


def _answers(slab: Slab, means: list[Array], requests: list[Request]) -> list[list[Array]]:
    return [_answer(slab, means, request) for request in requests]


def _explicit(grams: list[list[Array]], moments: list[list[Array]]) -> list[ExplicitQuadratic]:
    return list(map(ExplicitQuadratic.of, grams, moments))


def _explicit_products(steps: list[tuple[int, Array, float]], *exact: Surrogate) -> list[Array]:
    return [exact[number](point) for number, point, _ in steps]


def _eigenvectors(sets: list[list[Array]]) -> list[list[Array]]:
    return [[np.linalg.eigh(gram).eigenvectors for gram in grams] for grams in sets]
