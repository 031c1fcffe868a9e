import numpy as np
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from palm_dist.engine.digest import MODULUS, slab_digest
from palm_dist.engine.slabs import Slab

tables = arrays(
    np.int16, array_shapes(min_dims=2, max_dims=2, min_side=2), elements=st.integers(0, 3)
)


def digest(values, start=0):
    return slab_digest(Slab(0, start, values))


@given(tables, st.data())
def test_a_digest_ignores_slabs_dtype_order_and_sparsity(table, data):
    cut = data.draw(st.integers(1, len(table) - 1))
    whole = digest(table)
    assert (
        digest(table[:cut]) + digest(scipy.sparse.csr_array(table[cut:]), cut)
    ) % MODULUS == whole
    assert digest(np.asfortranarray(table, np.float32)) == whole
    assert digest(np.where(table, table, -0.0)) == whole


@given(tables, st.data())
def test_the_least_change_to_any_entry_changes_the_digest(table, data):
    changed = table.astype(float)
    place = data.draw(st.integers(0, table.size - 1))
    changed.flat[place] = np.nextafter(changed.flat[place], 9)
    assert digest(changed) != digest(table)


def test_moved_values_change_the_digest():
    values = np.random.default_rng(0).normal(size=(300, 20, 20))
    variants = [values, values[::-1], values.transpose(0, 2, 1), -values]
    assert len({digest(variant) for variant in variants}) == 4
    assert (digest(values[:7]) + digest(values[7:], 7)) % MODULUS == digest(values)
