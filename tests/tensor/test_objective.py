import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from palm_dist import random_sparse_factor
from palm_dist.tensor.algebra import modes
from palm_dist.tensor.algebra.eigen import Eigensystem, cheapest_form
from palm_dist.tensor.algebra.modes import symmetric
from palm_dist.tensor.algebra.packing import Packing
from palm_dist.tensor.data import statistics
from palm_dist.tensor.solvers.objective import Objective, QuadraticTerm
from palm_dist.tensor.solvers.quadratic import (
    CorrectedSurrogate,
    ExplicitQuadratic,
    Secant,
    Surrogate,
)
from palm_dist.tensor.sylvester import LOSSES
from tests.oracles import sylvester as oracle

shapes = st.lists(st.sampled_from([1, 2, 3, 4, 13]), min_size=1, max_size=4).filter(
    lambda sizes: np.prod(sizes) <= 210
)
seeds = st.integers(0, 2**32 - 1)


def problem(shape, seed, n=7):
    """Samples, their second moment, and positive definite factors."""
    generator = np.random.default_rng(seed)
    samples = generator.standard_normal((n, *shape)).cumsum(axis=-1)
    factors = [symmetric(generator.standard_normal((d, d))) / d + 2 * np.eye(d) for d in shape]
    flat = samples.reshape(n, -1)
    return samples, flat.T @ flat, factors


def exact_product(samples, factors, allows_float32=False):
    zero = np.zeros(samples.shape[1:])
    return statistics.product(samples, zero, 1.0, factors, range(len(factors)), allows_float32)


def surrogate_of(samples):
    zero = np.zeros(samples.shape[1:])
    grams = statistics.moments(samples, zero).grams
    bases = [np.linalg.eigh(gram)[1] for gram in grams]
    return Surrogate(grams, bases, statistics.power_spectrum(samples, zero, 1.0, bases))


@given(shapes, seeds, st.booleans())
def test_a_pass_gives_the_dense_product(shape, seed, allows_float32):
    samples, moment, factors = problem(shape, seed)
    wanted = Packing(tuple(shape)).join(oracle.quadratic_product(factors, moment))
    found = Packing(tuple(shape)).join(exact_product(samples, factors, allows_float32))
    assert (
        np.abs(found - wanted).max() <= (1e-5 if allows_float32 else 1e-12) * np.abs(wanted).max()
    )


@given(shapes, seeds, st.integers(1, 6))
def test_merged_moments_are_the_centred_ones_despite_an_offset(shape, seed, cut):
    samples = problem(shape, seed)[0]
    parts = (statistics.moments(part + 1e6) for part in (samples[:cut], samples[cut:]))
    merged = statistics.merge_moments(*parts)
    centred = (samples - samples.mean(axis=0)).reshape(len(samples), -1)
    np.testing.assert_allclose(merged.mean - 1e6, samples.mean(axis=0), atol=1e-8)
    wanted = oracle.partial_traces(centred.T @ centred, shape)
    for gram, dense in zip(merged.grams, wanted, strict=True):
        np.testing.assert_allclose(gram, dense, atol=1e-6)


@pytest.mark.parametrize("has_small_kernels", [False, True])
def test_own_grams_by_either_routine(monkeypatch, has_small_kernels):
    monkeypatch.setattr(modes, "_has_small_kernels", lambda: has_small_kernels)
    tensor = np.random.default_rng(0).standard_normal((3, 1, 4, 5))
    for k, gram in enumerate(modes.own_grams(tensor, range(4), np.empty_like(tensor))):
        others = [axis for axis in range(4) if axis != k]
        np.testing.assert_allclose(gram, np.tensordot(tensor, tensor, (others, others)))


def test_blocks_of_any_size_give_one_answer(monkeypatch):
    samples, _, factors = problem((3, 13, 2), 0, n=50)
    whole = exact_product(samples, factors), statistics.moments(samples).grams
    monkeypatch.setattr(statistics, "INNER_CACHE", 0)
    monkeypatch.setattr(modes, "_strip_width", lambda size, after: math.gcd(after, 13))
    cut = exact_product(samples, factors), statistics.moments(samples).grams
    for ours, theirs in zip(whole[0] + whole[1], cut[0] + cut[1], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-9)


@given(shapes, seeds, st.sampled_from(["likelihood", "pseudolikelihood"]))
def test_value_and_gradient_match_the_dense_objective(shape, seed, loss):
    samples, moment, factors = problem(shape, seed)
    packing = Packing(tuple(shape))
    found = Objective(packing, LOSSES[loss], QuadraticTerm(), [0.3] * len(shape)).at(
        packing.join(factors), packing.join(exact_product(samples, factors))
    )
    sizes = [np.abs(f - np.diag(f.diagonal())).sum() for f in factors]
    penalty = 0.3 * np.dot(packing.fibres, sizes)
    assert found.value == pytest.approx(oracle.smooth_loss(factors, moment, loss) + penalty)

    direction = problem(shape, seed + 1)[2]
    ahead, behind = (
        oracle.smooth_loss(
            [f + h * d for f, d in zip(factors, direction, strict=True)], moment, loss
        )
        for h in (1e-5, -1e-5)
    )
    assert found.gradient @ packing.join(direction) == pytest.approx((ahead - behind) / 2e-5, 1e-6)


@given(shapes, seeds)
def test_the_surrogate_is_the_product_of_the_covariance_that_it_describes(shape, seed):
    samples, moment, factors = problem(shape, seed)
    surrogate = surrogate_of(samples)
    basis = np.ones((1, 1))
    for vectors in surrogate.bases:
        basis = np.kron(basis, vectors)
    described = basis * np.diag(basis.T @ moment @ basis) @ basis.T
    wanted = surrogate.packing.join(oracle.quadratic_product(factors, described))
    found = surrogate(surrogate.packing.join(factors))
    assert np.abs(found - wanted).max() <= 1e-5 * np.abs(wanted).max()


def test_the_corrected_surrogate_is_exact_on_its_secants_and_convex():
    samples, packing = problem((3, 4), 0)[0], Packing((3, 4))
    surrogate = surrogate_of(samples)
    steps = [packing.join(problem((3, 4), seed)[2]) for seed in (1, 2, 3, 3)]
    exact = [packing.join(exact_product(samples, packing.split(step))) for step in steps]
    corrected = CorrectedSurrogate(
        surrogate, list(map(Secant, steps, exact, map(surrogate, steps)))
    )
    np.testing.assert_allclose(
        corrected(steps[0] - 2 * steps[2]), exact[0] - 2 * exact[2], atol=1e-8
    )
    units = [packing.join(map(symmetric, packing.split(unit))) for unit in np.eye(25)]
    assert np.linalg.eigvalsh([corrected(unit) for unit in units]).min() > -1e-3


@given(shapes, seeds)
def test_the_explicit_quadratic_is_exact(shape, seed):
    samples, moment, factors = problem(shape, seed)
    zero, packing = np.zeros(shape), Packing(tuple(shape))
    quadratic = ExplicitQuadratic.of(
        statistics.moments(samples, zero).grams, statistics.cross_moments(samples, zero, 1.0)
    )
    wanted = packing.join(oracle.quadratic_product(factors, moment))
    np.testing.assert_allclose(quadratic(packing.join(factors)), wanted, atol=1e-8)
    powers = statistics.power_spectrum(samples, zero, 1.0, quadratic.bases)
    for coupling, power in zip(quadratic.couplings, powers, strict=True):
        np.testing.assert_allclose(coupling, power, atol=1e-5 * power.max())


@pytest.mark.parametrize("n_edges", [0, 60, 200, 2000])
def test_the_spectrum_by_components_is_the_spectrum(n_edges):
    factor = random_sparse_factor(210, n_edges, random_state=0)
    spectrum = Eigensystem(factor)
    values, basis = spectrum.eigenvalues, spectrum.basis
    np.testing.assert_allclose(basis.T @ basis, np.eye(210), atol=1e-12)
    np.testing.assert_allclose(basis * values @ basis.T, factor, atol=1e-12)
    inverse = spectrum.with_eigenvalues(1 / values)
    np.testing.assert_allclose(inverse, np.linalg.inv(factor), atol=1e-12)
    np.testing.assert_array_equal(inverse, inverse.T)
    np.testing.assert_allclose(cheapest_form(factor) @ basis, factor @ basis, atol=1e-12)
