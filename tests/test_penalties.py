import numpy as np
import pytest
import scipy.integrate
from hypothesis import given
from hypothesis import strategies as st

from palm_dist.penalties import PENALTIES
from tests.oracles.sylvester import penalty_slope


@given(st.sampled_from(list(PENALTIES)), st.floats(0, 5), st.floats(0.01, 1))
def test_a_penalty_is_the_integral_of_its_published_slope(name, size, alpha):
    sizes = np.linspace(0, size, 20_001)
    slopes = penalty_slope(sizes, alpha, name)
    np.testing.assert_allclose(PENALTIES[name].slope(sizes, alpha), slopes, atol=1e-15)
    area = scipy.integrate.trapezoid(slopes, sizes)
    assert PENALTIES[name].value(np.array(size), alpha) == pytest.approx(area, abs=1e-7)
