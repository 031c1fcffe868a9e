import numpy as np
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from palm_dist.engine.finite import find_bad_values


@given(arrays(float, array_shapes(min_dims=2), elements=st.sampled_from([0, 0, 1, -2, -3])))
def test_the_first_bad_value_is_found_in_dense_and_sparse_data(values):
    places, wanted = np.argwhere(values < 0), None
    if len(places):
        row, *rest = places[0]
        wanted = (values[row, *rest], (100 + row, *rest), len(places))
    forms = [values, np.asfortranarray(values)]
    for form in [*forms, scipy.sparse.csr_array(values)] if values.ndim == 2 else forms:
        assert find_bad_values(form, 100, lambda x: x >= 0) == wanted
