import functools

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from palm_dist import diffusion_factor
from palm_dist.tensor.distribution.normal import TensorNormal
from palm_dist.tensor.distribution.sparse_normal import tensor_normal
from palm_dist.tensor.fields import gaps
from palm_dist.tensor.fields.stencils import Stencils


def dense(factors, power):
    eyes = [np.eye(len(factor)) for factor in factors]
    terms = ([*eyes[:k], factor, *eyes[k + 1 :]] for k, factor in enumerate(factors))
    return np.linalg.matrix_power(sum(functools.reduce(np.kron, term) for term in terms), power)


@settings(max_examples=25)
@given(
    st.lists(st.integers(1, 4), min_size=1, max_size=3),
    st.sampled_from([1, 2]),
    st.sampled_from([0.0, 0.3, 1.0]),
    st.sampled_from([1e-30, 1.0, 1e30]),
)
def test_the_conditional_law_matches_dense_matrices(shape, power, share, unit):
    rng = np.random.default_rng(0)
    roots = [rng.standard_normal((size, size)) for size in shape]
    factors = [unit * (root @ root.T + np.eye(len(root)) / 10) for root in roots]
    normal, omega = TensorNormal(factors, power), dense(factors, power)
    spread = unit ** (-power / 2)
    samples = spread * rng.standard_normal((3, *shape))
    samples[rng.random(samples.shape) < share] = np.nan
    noise = gaps.white_noise(0, 3, tuple(shape))
    means, draws = gaps.fill(normal, samples), gaps.fill(normal, samples, noise, gaps.ROUGH)
    values, vectors = np.linalg.eigh(omega)
    for sample, mean, draw, white in zip(samples, means, draws, noise, strict=True):
        m = np.isnan(sample)
        inner = omega[np.ix_(m.ravel(), m.ravel())]
        pull = (omega @ np.nan_to_num(sample).ravel())[m.ravel()]
        push = ((vectors * np.sqrt(values)) @ vectors.T @ white.ravel())[m.ravel()]
        assert_array_equal(draw[~m], sample[~m])
        assert_allclose(mean[m], -np.linalg.solve(inner, pull), atol=1e-6 * spread)
        error = draw[m] - np.linalg.solve(inner, push - pull)
        assert error @ inner @ error <= 0.05**2 * m.sum()
        assert_allclose(gaps.variances(normal, m)[m], np.linalg.inv(inner).diagonal())
        assert gaps.log_determinant(normal, m) == pytest.approx(np.linalg.slogdet(inner)[1])


@given(
    st.lists(st.integers(1, 6), min_size=1, max_size=4),
    st.sampled_from([1, 2]),
    st.sampled_from([np.asarray, sp.csr_array]),
)
def test_stencils_multiply_as_the_precision_among_the_gaps_does(shape, power, form):
    rng = np.random.default_rng(0)
    links = [np.triu(rng.standard_normal((d, d)) * (rng.random((d, d)) < 0.4), 1) for d in shape]
    factors = [link + link.T + np.diag(6 + rng.random(len(link))) for link in links]
    missing = rng.random((3, *shape)) < np.reshape([0.2, 1.0, 0.0], (3, *[1] * len(shape)))
    values, omega = rng.standard_normal(missing.shape), dense(factors, power)
    product = Stencils(tensor_normal(list(map(form, factors)), power)).at(missing)
    found = product.scattered(product(product.gathered(values))).reshape(missing.shape)
    wanted = ((values * missing).reshape(3, -1) @ omega).reshape(missing.shape) * missing
    assert_allclose(found, wanted, atol=1e-10)


@pytest.mark.parametrize("power", [1, 2])
def test_scattered_wide_and_many_gaps_in_one_block_are_all_exact(power):
    factors = [diffusion_factor(20), diffusion_factor(24)]
    normal, omega, rng = (
        TensorNormal(factors, power),
        dense(factors, power),
        np.random.default_rng(0),
    )
    samples = normal.draw(3, rng)
    samples[0, ::3, ::2] = samples[1, 2:18, 2:20] = samples[2, rng.random((20, 24)) < 0.95] = np.nan
    for sample, mean in zip(samples.reshape(3, -1), gaps.fill(normal, samples), strict=True):
        m = np.isnan(sample)
        wanted = -np.linalg.solve(omega[np.ix_(m, m)], omega[np.ix_(m, ~m)] @ sample[~m])
        assert_allclose(mean.ravel()[m], wanted, atol=1e-5)


@pytest.mark.parametrize("power", [1, 2])
def test_probes_stand_in_for_a_factorisation(monkeypatch, power):
    normal = TensorNormal([diffusion_factor(20), diffusion_factor(24)], power)
    missing = np.random.default_rng(0).random((20, 24)) < 0.3
    missing[5:12, 5:12] = True
    variances, logdet = gaps.variances(normal, missing), gaps.log_determinant(normal, missing)
    monkeypatch.setattr(gaps, "MOST_FACTORISED", 0)
    ratios = gaps.variances(normal, missing)[missing] / variances[missing]
    assert abs(ratios.mean() - 1) < 0.08
    assert ratios.std() < 0.2
    assert gaps.log_determinant(normal, missing) == pytest.approx(logdet, abs=5)


@pytest.mark.parametrize("width", [1, 14])
def test_coarse_draws_are_close_in_narrow_and_wide_gaps(width):
    normal = TensorNormal([diffusion_factor(20), diffusion_factor(24)], 2)
    samples = normal.draw(4, np.random.default_rng(0))
    samples[:, ::3, ::3] = samples[:2, 3 : 3 + width, 3 : 3 + width] = np.nan
    noise = gaps.white_noise(0, 4, (20, 24))
    coarse, exact = (gaps.fill(normal, samples, noise, tol) for tol in (gaps.COARSE, gaps.EXACT))
    errors = coarse - exact
    assert np.vdot(errors, normal.precision_product(errors)) < 0.15**2 * np.isnan(samples).sum()
    assert_allclose(gaps.fill(normal, samples[2:], noise[2:], gaps.COARSE), coarse[2:], rtol=1e-4)


def test_noise_depends_only_on_the_index_of_the_sample():
    assert_array_equal(gaps.white_noise(0, 50, (30, 20))[17:40], gaps.white_noise(17, 23, (30, 20)))
