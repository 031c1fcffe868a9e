import pytest

from palm_dist import SylvesterGraphicalModel, random_sparse_factor


@pytest.fixture(scope="session")
def simulate():
    """`simulate(shape, n, seed)` gives random sparse factors, and samples from their model."""

    def simulated(shape, n, seed=0):
        factors = [random_sparse_factor(d, random_state=[seed, k]) for k, d in enumerate(shape)]
        return factors, SylvesterGraphicalModel.from_parameters(factors).sample(n, seed)

    return simulated
