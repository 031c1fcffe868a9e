import numpy as np
import pandas as pd
import pytest

from palm_dist import SquareRootGraphicalModel, SylvesterGraphicalModel
from palm_dist.io.source import Axis


@pytest.fixture(scope="session")
def gaussian_model():
    """Makes a model with unit variances from its labels and its edges' strengths."""

    def make(labels, strengths):
        phi = pd.DataFrame(np.diag(np.full(len(labels), -0.5)), labels, labels)
        for (source, target), strength in strengths.items():
            phi.loc[source, target] = phi.loc[target, source] = strength / 2
        return SquareRootGraphicalModel.from_parameters(phi, np.zeros(len(labels)), "gaussian")

    return make


@pytest.fixture
def three_modes():
    """Nodes 0 and 1 of each mode are linked. Two modes have the labels 0 and 1."""
    factors = [np.eye(size) for size in (3, 2, 2)]
    for factor, weight in zip(factors, (0.3, -0.2, 0.1), strict=True):
        factor[0, 1] = factor[1, 0] = weight
    model = SylvesterGraphicalModel.from_parameters(factors)
    days = pd.date_range("2001-01-01", periods=2).to_numpy()
    model.axes_ = (Axis(3), Axis(2, "site", np.array([0, 1])), Axis(2, "day", days))
    return model
