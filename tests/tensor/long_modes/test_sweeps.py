"""Polynomial sweeps and scans, against dense matrices."""

import numpy as np
import pytest
import scipy.sparse as sp

from palm_dist import diffusion_factor, random_sparse_factor
from palm_dist.tensor.algebra.modes import kronecker_sum_product, mode_gram, symmetric
from palm_dist.tensor.long_modes import chebyshev, spectra
from palm_dist.tensor.long_modes.passes import held, slices
from palm_dist.tensor.long_modes.working_set import SparsePacking, WorkingSet
from palm_dist.tensor.solvers.barriers import LogDeterminant


@pytest.mark.parametrize("error", [1e-3, 1e-6, 1e-11])
@pytest.mark.parametrize("sizes", [(150,), (65, 130), (3, 129, 40), (9, 8, 129, 7, 6)])
def test_the_barrier_is_that_of_eigenvectors(monkeypatch, sizes, error):
    monkeypatch.setattr(spectra, "ALWAYS_DENSE", 50)
    monkeypatch.setattr(spectra, "NEVER_DENSE", 50)
    monkeypatch.setattr(spectra, "TASK_SECONDS", 1e-9)
    monkeypatch.setattr(spectra, "MOST_SUMS", 100)
    factors, labels = [random_sparse_factor(d, random_state=d) for d in sizes], []
    packing = SparsePacking(sizes)
    entries = WorkingSet.of(packing, packing.join(f @ f for f in factors)).by_mode

    def compute(jobs):
        labels.extend(job.label for job in jobs)
        return spectra.in_turn(jobs)

    barrier = spectra.SparseBarrier(list(map(sp.csr_array, factors)), entries, error, compute)
    exact = LogDeterminant(factors)
    assert 0.9 * exact.margin < barrier.margin <= exact.margin * (1 + 1e-3)
    assert barrier.value == pytest.approx(exact.value, abs=error * packing.entries)
    modes = zip(barrier.gradient(), exact.gradient(), entries, packing.fibres, strict=True)
    for found, expected, places, fibres in modes:
        np.testing.assert_allclose(found, expected[places], atol=3 * error * fibres, rtol=0)
    assert labels.count(f"mode{np.argmax(sizes)}_sweep") == 3


def test_the_bounds_hold_a_spectrum_that_crowds_its_ends():
    factor = diffusion_factor(400)
    low, high = chebyshev.spectral_interval(sp.csr_array(factor), floor=0.0)
    values = np.linalg.eigvalsh(factor)
    assert 0.9 * values[0] < low < 1.001 * values[0]
    assert values[-1] * (1 - 1e-6) < high < 1.03 * values[-1]


@pytest.mark.parametrize("shape", [(1, 40, 35), (3, 5, 50, 34), (4, 45)])
def test_columns_of_the_product(monkeypatch, shape):
    monkeypatch.setattr(slices, "TILE_SLICES", 9)
    monkeypatch.setattr(slices, "TILE_ENTRIES", 1)
    X = np.random.default_rng(0).standard_normal(shape)
    factors = [random_sparse_factor(d, random_state=d) for d in shape[1:]]
    samples = held.Held.of([X], "none")
    Y = X * samples.gain
    for k in range(len(factors)):
        expected = symmetric(mode_gram(kronecker_sum_product(Y, factors), Y, k + 1))
        found = samples.slices.product_columns(list(map(sp.csr_array, factors)), k, 1, 4)
        np.testing.assert_allclose(found, expected[1:, 1:4], atol=1e-5 * expected.max())
