"""Sums whose order, and so whose rounding, depends only on the number of terms."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

Combine = Callable[[Any, Any], Any]
Term = TypeVar("Term")


def add(left: Any, right: Any) -> Any:
    """Add two results: arrays and numbers, or lists, tuples and named tuples of them."""
    if not isinstance(left, list | tuple):
        return left + right
    sums = [add(a, b) for a, b in zip(left, right, strict=True)]
    return left._make(sums) if hasattr(left, "_make") else type(left)(sums)


def add_present(left: Term | None, right: Term | None) -> Term | None:
    """None stands for the result of no rows."""
    return add(left, right) if left and right else left or right


def combine_present(combine: Combine, left: list[Any], right: list[Any]) -> list[Any]:
    """Combine two lists of results for subsets of rows. None stands for a subset with no row."""
    return [combine(a, b) if a and b else a or b for a, b in zip(left, right, strict=True)]


def pairwise_sum(combine: Combine, terms: Iterable[Any]) -> Any:
    """Combine neighbours, then neighbouring pairs, and so on, holding few terms at once.

    Summing runs of 2^j terms first, and then their sums, gives the very same result. So tasks may
    take as many slabs as suits the cluster.
    """
    partial_sums: list[Any] = []
    for count, term in enumerate(terms, 1):
        while count % 2 == 0:
            term, count = combine(partial_sums.pop(), term), count // 2
        partial_sums.append(term)
    total = partial_sums.pop()
    while partial_sums:
        total = combine(partial_sums.pop(), total)
    return total
