"""The manual's recipe for a new family: one class, and its entry in the list."""

import math

import numpy as np
import pytest

from palm_dist import InputError, SquareRootGraphicalModel
from palm_dist.sqr.families import FAMILIES, Family

TERMS = 120


class Geometric(Family):
    """Whole numbers with B = 0: discrete, and yet not always normalisable."""

    name = "geometric"
    support = "whole numbers from 0 up"
    discrete = True

    @staticmethod
    def scalar_moments(eta1, slope, centre):
        if not eta1 < 0:
            return math.inf, math.inf, math.inf, math.inf, math.inf
        m0 = m1 = m2 = m3 = m4 = 0.0
        for x in range(TERMS):
            d = math.sqrt(x) - centre
            term = math.exp((eta1 * d + slope) * d)
            m0, m1, m2 = m0 + term, m1 + term * d, m2 + term * d * d
            m3, m4 = m3 + term * d * d * d, m4 + term * d * d * d * d
        m1, m2, m3, m4 = m1 / m0, m2 / m0, m3 / m0, m4 / m0
        third = m3 - m1 * (3 * m2 - 2 * m1 * m1)
        fourth = m4 - m1 * (4 * m3 - m1 * (6 * m2 - 3 * m1 * m1))
        return math.log(m0), m1, m2 - m1 * m1, third, fourth

    @staticmethod
    def scalar_draw(eta1, eta2, z, rng):
        total = 0.0
        for x in range(TERMS):  # each term takes over with its share of the mass so far
            term = math.exp(eta1 * x + eta2 * math.sqrt(x))
            total += term
            if rng.random() * total < term:
                z = math.sqrt(x)
        return z

    def allows(self, x):
        return (x >= 0) & (x == np.floor(x))

    def guess(self, mean, std):
        return -0.5 / std**2, np.zeros_like(mean)

    def point_mass(self, z):
        return np.full_like(z, -1e3), 2e3 * z

    def cdf(self, eta1, eta2, x):
        return (self._masses(eta1, eta2) * (np.arange(TERMS) <= x[..., None])).sum(axis=-1)

    def quantile(self, eta1, eta2, level):
        return (self._masses(eta1, eta2).cumsum(axis=-1) < level[..., None]).sum(axis=-1)

    def _masses(self, eta1, eta2):
        x = np.arange(TERMS)
        terms = np.exp(eta1[..., None] * x + eta2[..., None] * np.sqrt(x))
        return terms / terms.sum(axis=-1, keepdims=True)


def test_an_added_family_is_sampled_fitted_and_checked(monkeypatch):
    monkeypatch.setitem(FAMILIES, "geometric", Geometric())
    phi = np.array([[-1.0, 0.5, 0.0], [0.5, -1.0, 0.0], [0.0, 0.0, -0.6]])
    truth = SquareRootGraphicalModel.from_parameters(phi, [0.3, 0.3, 0.0], "geometric")
    X = truth.sample(6000, random_state=0, burn_in=20, thinning=3)
    model = SquareRootGraphicalModel("geometric", penalty="mcp").fit(X)
    np.testing.assert_allclose(model.phi_, phi, atol=0.08)
    model.set_params(refit=False).fit(X)  # a regression matches its column's mean exactly
    assert model.conditional(X, 0).mean().mean() == pytest.approx(X[:, 0].mean(), rel=1e-4)
    with pytest.raises(InputError, match="cannot be normalised"):
        SquareRootGraphicalModel.from_parameters([[-1, 1.2], [1.2, -1]], [0, 0], "geometric")
