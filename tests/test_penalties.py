import numpy as np
import pytest
import scipy.integrate
from hypothesis import given
from hypothesis import strategies as st

from palm_dist import SquareRootGraphicalModel, SylvesterGraphicalModel, datasets
from palm_dist.penalties import PENALTIES
from tests.oracles import sqr, sylvester
from tests.oracles.sylvester import penalty_slope


@given(st.sampled_from(list(PENALTIES)), st.floats(0, 5), st.floats(0.01, 1))
def test_a_penalty_is_the_integral_of_its_published_slope(name, size, alpha):
    sizes = np.linspace(0, size, 20_001)
    slopes = penalty_slope(sizes, alpha, name)
    np.testing.assert_allclose(PENALTIES[name].slope(sizes, alpha), slopes, atol=1e-15)
    area = scipy.integrate.trapezoid(slopes, sizes)
    assert PENALTIES[name].value(np.array(size), alpha) == pytest.approx(area, abs=1e-7)


class ElasticNet:
    """Added as docs/architecture.md says: one class, with its value and its slope."""

    def __init__(self, ridge):
        self.ridge = ridge

    def value(self, size, alpha):
        return alpha * (size + self.ridge * size**2 / 2)

    def slope(self, size, alpha):
        return alpha * (1 + self.ridge * size)


@pytest.fixture(params=[1.0, 30.0])
def elastic_net(request, monkeypatch):
    monkeypatch.setitem(PENALTIES, "elastic", ElasticNet(request.param))
    return PENALTIES["elastic"]


@pytest.mark.parametrize("solver", ["surrogate", "palm"])
def test_an_added_penalty_is_minimised_for_tensors(elastic_net, solver):
    X = datasets.airport_hours().values[:, :3, :4]
    model = SylvesterGraphicalModel(0.1, penalty="elastic", solver=solver).fit(X)
    assert len(model.edges()) >= 3
    assert sylvester.residual(model, X, elastic_net.slope) <= 1.05e-6


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_an_added_penalty_is_minimised_for_tables(elastic_net, family):
    X = sqr.correlated_table(family, 250, 8)
    model = SquareRootGraphicalModel(family, 0.1, penalty="elastic").fit(X)
    assert len(model.edges()) >= 3
    assert sqr.optimality_residual(family, X, model, elastic_net.slope) <= 1.1e-6
