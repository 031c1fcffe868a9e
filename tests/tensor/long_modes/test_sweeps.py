"""Polynomial sweeps and scans, against dense matrices."""

import numpy as np
import pytest
import scipy.sparse as sp

from palm_dist import diffusion_factor, random_sparse_factor
from palm_dist.tensor.algebra.modes import kronecker_sum_product, mode_gram, symmetric
from palm_dist.tensor.long_modes import barrier as barriers
from palm_dist.tensor.long_modes import ends, spectra
from palm_dist.tensor.long_modes.passes import held, slices
from palm_dist.tensor.long_modes.working_set import SparsePacking, WorkingSet
from palm_dist.tensor.solvers.barriers import LogDeterminant


def gradient_bound(barrier, fibres):
    """At n Chebyshev nodes, 1 / (x − a) is interpolated to a relative T_n(x) / T_n(a) ≤ 2 ρ⁻ⁿ.

    The degree makes that 2 · error of a fibre, and each mode's series or quadrature adds as much.
    """
    series = sum(isinstance(spectrum, spectra.Polynomial) for spectrum in barrier.spectra)
    return 2 * series * barrier.error * fibres


@pytest.mark.parametrize("error", [1e-3, 1e-6, 1e-11])
@pytest.mark.parametrize("sizes", [(150,), (65, 130), (3, 129, 40), (9, 8, 129, 7, 6)])
def test_the_barrier_is_that_of_eigenvectors(monkeypatch, sizes, error):
    monkeypatch.setattr(spectra, "ALWAYS_DENSE", 50)
    monkeypatch.setattr(spectra, "NEVER_DENSE", 50)
    monkeypatch.setattr(barriers, "TASK_SECONDS", 1e-9)
    monkeypatch.setattr(barriers, "OUTER_CACHE", 100)
    factors, labels = [random_sparse_factor(d, random_state=d) for d in sizes], []
    packing = SparsePacking(sizes)
    entries = WorkingSet.of(packing, packing.join(f @ f for f in factors)).by_mode

    def compute(jobs):
        labels.extend(job.label for job in jobs)
        return spectra.in_turn(jobs)

    barrier = barriers.SparseBarrier(list(map(sp.csr_array, factors)), entries, error, compute)
    exact = LogDeterminant(factors)
    assert 0.9 * exact.margin < barrier.margin <= exact.margin * (1 + 1e-3)
    assert barrier.value == pytest.approx(exact.value, abs=barrier.value_error * packing.entries)
    modes = zip(barrier.gradient(), exact.gradient(), entries, packing.fibres, strict=True)
    for found, expected, places, fibres in modes:
        np.testing.assert_allclose(found, expected[places], 0, gradient_bound(barrier, fibres))
    assert labels.count(f"mode{np.argmax(sizes)}_sweep") == 3


@pytest.mark.parametrize("error", [1e-4, 1e-5, 1e-6, 1e-7])
@pytest.mark.parametrize("kind", ["clusters", "copies", "chain"])
def test_a_barrier_near_its_boundary(monkeypatch, kind, error):
    """Its lowest eigenvalues stand apart, or are one that repeats fifty times, or crowd."""
    monkeypatch.setattr(spectra, "NEVER_DENSE", 50)
    generator = np.random.default_rng(0)
    size = {"clusters": 40, "copies": 4, "chain": 200}[kind]
    links = np.triu(generator.random((200, 200)) < 0.2, 1) if size == 40 else np.eye(200, k=1)
    links = (links + links.T) * np.kron(np.eye(200 // size), np.ones((size, size)))
    laplacian = (np.diag(links.sum(axis=1)) - links) / links.sum(axis=1).max()
    factors = [laplacian + 1e-3 * np.eye(200), laplacian[:size, :size][:140, :140]]
    packing = SparsePacking(tuple(map(len, factors)))
    entries = WorkingSet.of(packing, packing.join(factors)).by_mode
    sparse = list(map(sp.csr_array, factors))
    barrier = barriers.SparseBarrier(sparse, entries, error, spectra.in_turn)
    exact, fibres = LogDeterminant(factors), packing.fibres[0]
    assert barrier.margin == pytest.approx(exact.margin, rel=0.05)
    assert barrier.value == pytest.approx(exact.value, abs=barrier.value_error * packing.entries)
    expected = exact.gradient()[0]
    bound = gradient_bound(barrier, fibres)
    np.testing.assert_allclose(barrier.gradient()[0], expected[entries[0]], 0, bound)
    columns = barrier.spectra[0].columns(barrier.summed(0) / fibres, 1e-3)(10, 20)
    np.testing.assert_allclose(columns, -expected[10:, 10:20] / fibres, atol=3e-3)
    if kind == "clusters":
        assert len(barrier.spectra[0].nodes) < 80


def test_the_bounds_hold_a_spectrum_that_crowds_its_ends():
    factor = diffusion_factor(400)
    low, high = ends.spectral_interval(sp.csr_array(factor), floor=0.0)
    values = np.linalg.eigvalsh(factor)
    assert 0.9 * values[0] < low < 1.001 * values[0]
    assert values[-1] * (1 - 1e-6) < high < 1.03 * values[-1]


@pytest.mark.parametrize("shape", [(1, 40, 35), (3, 5, 50, 34), (4, 45)])
def test_columns_of_the_product(monkeypatch, shape):
    monkeypatch.setattr(slices, "TILE_SLICES", 9)
    monkeypatch.setattr(slices, "OUTER_CACHE", 1)
    X = np.random.default_rng(0).standard_normal(shape)
    factors = [random_sparse_factor(d, random_state=d) for d in shape[1:]]
    samples = held.Held.of([X], "none")
    Y = X * samples.gain
    for k in range(len(factors)):
        expected = symmetric(mode_gram(kronecker_sum_product(Y, factors), Y, k + 1))
        found = samples.slices.product_columns(list(map(sp.csr_array, factors)), k, 1, 4)
        np.testing.assert_allclose(found, expected[1:, 1:4], atol=1e-5 * expected.max())
