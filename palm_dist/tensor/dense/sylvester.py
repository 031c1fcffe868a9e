"""The Sylvester model's data term, ½ mean ‖Σ_k Y ×_k B_k‖², and the passes that give its Q."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from palm_dist.arrays import Array
from palm_dist.engine.runner import Shared
from palm_dist.engine.subsets import Subset
from palm_dist.tensor.algebra.machine import SINGLE_ROUNDING
from palm_dist.tensor.data import statistics
from palm_dist.tensor.data.noise import Noise
from palm_dist.tensor.dense.problem import DenseProblem, Question
from palm_dist.tensor.solvers.driver import Step
from palm_dist.tensor.solvers.objective import DataTerm, QuadraticTerm
from palm_dist.tensor.solvers.quadratic import ExplicitQuadratic, Surrogate

PRODUCTS_IN_A_SEARCH, EXPLICIT_BYTES = 25, 160 * 2**20


class SylvesterProblem(DenseProblem):
    """Also implements `palm.ModeData`."""

    power: ClassVar[int] = 2

    def data_term(self, number: int) -> DataTerm:
        return QuadraticTerm()

    @functools.cached_property
    def surrogates(self) -> list[Shared]:
        """In a search on short modes, Q̃ is Q itself."""
        grams = [known.grams for known in self.sets]
        if self._is_explicit:
            moments = self._ask_about_pairs("cross", statistics.cross_moments, [()] * len(grams))
            return list(map(self._runner.share, self.run("blocks", _explicit, grams, moments)))
        found = self.cached("surrogates", Surrogate, lambda: self._spectral_surrogates(grams))
        return list(map(self._runner.share, found))

    def _spectral_surrogates(self, grams: list[list[Array]]) -> list[Surrogate]:
        bases = self.run("eigenvectors", _eigenvectors, grams)
        couplings = self._ask_about_pairs("spectrum", statistics.power_spectrum, [*zip(bases)])
        return list(map(Surrogate, grams, bases, couplings))

    def products(self, steps: list[Step]) -> list[Array]:
        if self._is_explicit:
            return self.run("gradient", _explicit_products, steps, *self.surrogates)
        return self._whole_products("gradient", [(*step, None) for step in steps])

    def held_out(self, tests: list[tuple[int, Subset, Array]]) -> list[tuple[DataTerm, Array]]:
        products = self._whole_products("test", [(n, x, 0.0, rows) for n, rows, x in tests])
        return [(QuadraticTerm(), product) for product in products]

    def measure(self, point: Array) -> tuple[Noise, Array]:
        return self._measure(self.packing.split(point))

    def product(
        self,
        label: str,
        factors: Sequence[Array | None],
        modes: Sequence[int],
        error: float,
        then: Callable[..., Any],
        *arguments: Any,
    ) -> Any:
        question = self._product_question(0, factors, modes, error, None)
        return self._ask(label, [question], _with_only_answer, then, *arguments)

    def _assumed_squares(self, variances: Array) -> Array:
        return np.ones_like(variances)  # R is white noise

    def _whole_products(
        self, label: str, steps: list[tuple[int, Array, float, Subset | None]]
    ) -> list[Array]:
        modes = range(len(self.grams))
        questions = [
            self._product_question(number, self.packing.split(vector), modes, error, rows)
            for number, vector, error, rows in steps
        ]
        return list(map(self.packing.join, self._ask(label, questions)))

    def _product_question(
        self,
        number: int,
        factors: Sequence[Array | None],
        modes: Sequence[int],
        error: float,
        rows: Subset | None,
    ) -> Question:
        # Late steps are so small that single precision, at twice the speed, loses nothing.
        size = sum(np.abs(factor).sum(axis=1).max() for factor in factors if factor is not None)
        allows_float32 = SINGLE_ROUNDING * size * max(map(np.max, self.variances(number))) <= error
        inputs = (list(factors), list(modes), allows_float32)
        return self._question(number, statistics.product, *inputs, rows=rows)

    def _ask_about_pairs(
        self, label: str, statistic: Callable[..., Any], inputs: Sequence[tuple[Any, ...]]
    ) -> Any:
        """For each set, a matrix per pair of modes. One mode has no pair, and needs no pass."""
        if len(self.grams) == 1:
            return [[] for _ in inputs]
        return self._ask(label, [self._question(n, statistic, *x) for n, x in enumerate(inputs)])

    @functools.cached_property
    def _is_explicit(self) -> bool:
        """Whether one pass that writes Q out costs less than the products of a search would."""
        sizes = self.packing.sizes
        sides = [rows * columns for rows, columns in itertools.combinations(sizes, 2)]
        size = 8 * len(self.sets) * sum(side**2 for side in sides)
        room = min(EXPLICIT_BYTES, self._runner.task_memory // 16)
        is_cheaper = sum(sides) <= 4 * sum(sizes) * PRODUCTS_IN_A_SEARCH
        return self._is_search and size <= room and is_cheaper


def _with_only_answer(answers: list[Any], then: Callable[..., Any], *arguments: Any) -> Any:
    return then(answers[0], *arguments)


def _explicit(grams: list[list[Array]], moments: list[list[Array]]) -> list[ExplicitQuadratic]:
    return list(map(ExplicitQuadratic.of, grams, moments))


def _explicit_products(steps: list[Step], *exact: Surrogate) -> list[Array]:
    return [exact[number](point) for number, point, _ in steps]


def _eigenvectors(sets: list[list[Array]]) -> list[list[Array]]:
    return [[np.linalg.eigh(gram).eigenvectors for gram in grams] for grams in sets]
