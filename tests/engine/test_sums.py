from typing import NamedTuple

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from palm_dist.engine.sums import add, pairwise_sum


class Pair(NamedTuple):
    count: int
    parts: list


def bracket(left, right):
    return f"({left} {right})"


def level_by_level(terms):
    while len(terms) > 1:
        pairs = [terms[i : i + 2] for i in range(0, len(terms), 2)]
        terms = [bracket(*pair) if len(pair) == 2 else pair[0] for pair in pairs]
    return terms[0]


@given(st.integers(1, 200), st.integers(0, 6))
def test_the_order_of_a_sum_does_not_depend_on_how_it_is_split(n, power):
    terms, step = [str(i) for i in range(n)], 2**power
    runs = [pairwise_sum(bracket, iter(terms[i : i + step])) for i in range(0, n, step)]
    assert pairwise_sum(bracket, runs) == level_by_level(terms)


def test_add_keeps_the_structure_and_changes_neither_term():
    left = Pair(1, [np.ones(2), (1.0, 2.0)])
    total = add(left, Pair(2, [np.ones(2), (0.5, 0.5)]))
    assert isinstance(total, Pair) and total.count == 3 and total.parts[1] == (1.5, 2.5)
    assert total.parts[0].tolist() == [2, 2] and left.parts[0].tolist() == [1, 1]
