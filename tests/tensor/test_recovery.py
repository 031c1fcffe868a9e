"""What the estimates are worth, on data whose truth is known."""

import numpy as np
import pytest

from palm_dist import SylvesterGraphicalModel, diffusion_factor
from tests.oracles import sylvester as oracle


@pytest.fixture(scope="module")
def cube(simulate):
    return simulate((32, 32, 32), 1000)


@pytest.mark.statistical
def test_the_default_finds_sparse_random_graphs(cube):
    model = SylvesterGraphicalModel().fit(cube[1])
    assert oracle.matthews(model.psi_, cube[0]) >= 0.97
    assert model.n_passes_ <= 7


@pytest.mark.parametrize("penalty", ["scad", "mcp"])
def test_concave_penalties_halve_the_error(cube, penalty):
    fits = [SylvesterGraphicalModel(penalty=name).fit(cube[1][:10]) for name in ("l1", penalty)]
    lasso, concave = (oracle.relative_error(fit.psi_, cube[0]) for fit in fits)
    assert concave <= lasso / 2


def test_the_error_falls_like_the_root_of_n_unless_the_loss_is_the_papers(simulate):
    factors, X = simulate((10, 10, 10), 6400)

    def error(n, loss="likelihood"):
        return oracle.relative_error(SylvesterGraphicalModel(loss=loss).fit(X[:n]).psi_, factors)

    counts = [100, 400, 1600, 6400]
    slope = np.polyfit(np.log(counts), np.log([error(n) for n in counts]), 1)[0]
    assert slope == pytest.approx(-0.5, abs=0.07)
    assert error(6400, "pseudolikelihood") > error(100, "pseudolikelihood") > error(100)


@pytest.mark.parametrize("shape", [(20, 12, 16, 8), (1, 60, 60), (200, 50)])
def test_white_noise_gives_hardly_an_edge(shape):
    noises = (np.random.default_rng(seed).standard_normal(shape) for seed in range(8))
    counts = [len(SylvesterGraphicalModel().fit(noise).edges()) for noise in noises]
    assert np.mean(counts) / (len(shape) - 1) <= 1


@pytest.mark.parametrize(("gain", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e7), (1e-60, 0), (1e60, 0)])
def test_units_and_offsets_change_no_graph(simulate, gain, offset):
    X = simulate((6, 7, 5), 30)[1]
    plain, moved = (SylvesterGraphicalModel().fit(x).edges() for x in (X, gain * X + offset))
    columns = ["mode", "source", "target"]
    assert plain[columns].equals(moved[columns])
    np.testing.assert_allclose(moved["weight"] * gain, plain["weight"], atol=1e-5)
    np.testing.assert_allclose(moved["strength"], plain["strength"], atol=1e-5)


def test_permuting_the_modes_permutes_the_factors(simulate):
    X = simulate((6, 14, 5), 30)[1]
    plain, turned = (SylvesterGraphicalModel().fit(x) for x in (X, X.transpose(0, 3, 1, 2)))
    for k, factor in zip((2, 0, 1), turned.psi_, strict=True):
        np.testing.assert_array_equal(factor != 0, plain.psi_[k] != 0)
        np.testing.assert_allclose(factor, plain.psi_[k], atol=1e-5)


def test_steady_diffusion_gives_the_stencil():
    stencils = [diffusion_factor(24), diffusion_factor(32)]
    fields = SylvesterGraphicalModel.from_parameters(stencils).sample(500, 0)
    model = SylvesterGraphicalModel(penalty="mcp").fit(fields)
    np.testing.assert_allclose(
        oracle.off_diagonals(model.psi_), oracle.off_diagonals(stencils), 0.05
    )
