import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.exceptions import ConvergenceWarning

from palm_dist import SylvesterGraphicalModel, listening, windows
from palm_dist.tensor import sylvester as estimator
from palm_dist.tensor.solvers import (
    barriers,
    preconditioners,
    quadratic,
    working_newton,
)
from palm_dist.tensor.solvers.objective import Objective, QuadraticTerm
from tests.oracles import sylvester as oracle
from tests.tensor.test_objective import surrogate_of

LOSSES, SOLVERS = ["likelihood", "pseudolikelihood"], ["surrogate", "palm"]


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("shape", "n"), [((5,), 30), ((4, 5), 1), ((3, 2, 4), 12)])
def test_the_optimum_is_the_dense_one(simulate, shape, n, loss, solver):
    X, alphas = simulate(shape, n)[1], [0.2, 0.3, 0.05][: len(shape)]
    model = SylvesterGraphicalModel(alphas, loss=loss, solver=solver, tol=1e-9).fit(X)
    covariance, scale = oracle.standardise(X)
    factors, value = oracle.optimum(covariance, shape, alphas, loss)
    assert model.scale_ == pytest.approx(scale)
    assert model.history_["objective"].iloc[-1] == pytest.approx(value, abs=1e-7)
    found = oracle.kronecker_sum(model.psi_) * scale
    np.testing.assert_allclose(found, oracle.kronecker_sum(factors), atol=1e-5)
    assert oracle.residual(model, X) <= 1.05e-9


@pytest.mark.parametrize("penalty", ["l1", "scad", "mcp"])
@pytest.mark.parametrize("loss", LOSSES)
def test_both_solvers_reach_one_optimum_with_every_penalty(simulate, loss, penalty):
    X = simulate((6, 5, 4), 20)[1]
    fits = [SylvesterGraphicalModel(loss=loss, penalty=penalty, solver=s).fit(X) for s in SOLVERS]
    assert all(fit.converged_ and oracle.residual(fit, X) <= 1.05e-6 for fit in fits)
    np.testing.assert_allclose(*(oracle.kronecker_sum(fit.psi_) for fit in fits), atol=1e-4)


@given(
    shape=st.lists(st.integers(1, 6), min_size=1, max_size=3).filter(lambda s: np.prod(s) > 2),
    n=st.integers(1, 8),
    alpha=st.sampled_from(["auto", 0.02, 0.3, 5.0]),
    loss=st.sampled_from(LOSSES),
    center=st.booleans(),
    is_smooth=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_any_small_problem_meets_its_optimality_conditions(
    shape, n, alpha, loss, center, is_smooth, seed
):
    X = np.random.default_rng(seed).standard_normal((n, *shape))
    for axis in range(1, X.ndim) if is_smooth else ():
        X = X.cumsum(axis)
    model = SylvesterGraphicalModel(alpha, loss=loss, center=center).fit(X)
    assert oracle.residual(model, X) <= 1.05e-6
    smallest = [np.linalg.eigvalsh(factor)[0] for factor in model.psi_]
    assert np.ptp(smallest) <= 1e-9 * np.abs(model.psi_[0]).max()


def test_an_ill_conditioned_field_takes_a_dozen_passes():
    X = np.random.default_rng(0).standard_normal((40, 6, 8, 7)).cumsum(1).cumsum(2).cumsum(3)
    model = SylvesterGraphicalModel(0.003, rescale=False).fit(X.cumsum(2))
    assert model.n_passes_ <= 14
    assert oracle.residual(model, X.cumsum(2)) <= 1.05e-6


def test_slices_in_very_different_units_converge(simulate):
    X = simulate((6, 7), 200)[1] * np.geomspace(1, 1000, 7)
    assert oracle.residual(SylvesterGraphicalModel(rescale=False).fit(X), X) <= 1.05e-6


@pytest.mark.parametrize("factor", [0.1, 10.0])
def test_the_safeguard_converges_on_a_poor_surrogate(simulate, monkeypatch, factor):
    honest = quadratic.Surrogate.__call__
    monkeypatch.setattr(quadratic.Surrogate, "__call__", lambda q, x: factor * honest(q, x))
    X = simulate((4, 5), 30)[1]
    model = SylvesterGraphicalModel().fit(X)
    assert oracle.residual(model, X) <= 1.05e-6
    assert np.diff(model.history_["objective"]).max() <= 1e-7


@pytest.mark.parametrize("loss", LOSSES)
def test_palm_never_rises_and_closes_the_gap_geometrically(simulate, loss):
    X = simulate((8, 8, 8), 20)[1]
    values = SylvesterGraphicalModel(loss=loss, solver="palm").fit(X).history_["objective"].values
    assert np.diff(values).max() <= 0
    gaps = values - values[-1]
    gaps = gaps[gaps > 1e-7]
    assert np.corrcoef(np.arange(len(gaps)), np.log(gaps))[0, 1] < -0.97


def test_palm_names_its_tasks_after_the_mode(simulate):
    from dask.callbacks import Callback
    from dask.utils import key_split

    names = set()
    with Callback(pretask=lambda key, *_: names.add(key_split(key))):
        SylvesterGraphicalModel(solver="palm", tol=1e-2).fit(simulate((3, 4), 10)[1])
    assert {"mode0", "mode1"} <= names


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_fit_cut_short_says_how_far_off_it_is(simulate, solver):
    with pytest.warns(ConvergenceWarning, match=r"after \d passes with residual \d.*max_passes"):
        model = SylvesterGraphicalModel(solver=solver, max_passes=3).fit(simulate((4, 5), 9)[1])
    assert not model.converged_


@pytest.mark.parametrize("settings", [{"alpha": 0.0}, {"alpha": 0.01, "penalty": "mcp"}])
@pytest.mark.parametrize("shape", [(3, 12), (2, 12, 3)])
def test_a_problem_with_no_optimum_stops_with_a_warning(shape, settings):
    X = np.random.default_rng(0).standard_normal(shape)
    with pytest.warns(ConvergenceWarning, match="exact linear dependence"):
        model = SylvesterGraphicalModel(**settings).fit(X)
    assert not model.converged_


def test_events_follow_the_history(simulate):
    events = []
    with listening(events.append):
        model = SylvesterGraphicalModel().fit(simulate((4, 5), 9)[1])
    assert [event.residual for event in events[1:]] == list(model.history_["residual"])
    assert (events[-1].done, sum(events[-1].edges)) == (model.n_passes_, len(model.edges()))


@pytest.mark.parametrize("alpha", [0.1, 0.01, 0.001])
def test_era5_converges_in_a_dozen_passes(shared_data, alpha):
    model = SylvesterGraphicalModel(alpha).fit(windows(shared_data / "era5_uk.zarr", 8, 4))
    assert model.converged_
    assert model.n_passes_ <= 12


class Tempered(barriers.LogDeterminant):
    """Added as docs/architecture.md says: four times the likelihood's barrier."""

    def __init__(self, factors):
        super().__init__(factors)
        self.value *= 4

    def gradient(self):
        return [4 * matrix for matrix in super().gradient()]


@pytest.mark.parametrize("solver", SOLVERS)
def test_an_added_loss_is_minimised(simulate, monkeypatch, solver):
    monkeypatch.setitem(estimator.LOSSES, "tempered", Tempered)
    X = simulate((4, 5), 30)[1]
    tempered = SylvesterGraphicalModel(0.2, loss="tempered", solver=solver).fit(X)
    # With B = 2B′, this objective is four times the likelihood's at half the α.
    for ours, plain in zip(tempered.psi_, SylvesterGraphicalModel(0.1).fit(X).psi_, strict=True):
        np.testing.assert_allclose(ours, 2 * plain, atol=1e-4)


@pytest.mark.parametrize(
    "settings",
    [{"penalty": "scad"}, {"penalty": "mcp"}, {"alpha": 0.0}, {"alpha": 0.0, "solver": "palm"}],
)
def test_a_duplicate_slice_is_named_at_once(simulate, settings):
    X = simulate((6, 8), 200)[1]
    X[:, :, 5] = X[:, :, 2]
    with pytest.warns(ConvergenceWarning, match="in mode 1, the slices '?2'?, '?5'? hold an exact"):
        assert SylvesterGraphicalModel(**settings).fit(X).n_passes_ <= 25


@pytest.fixture
def admm_iterations(monkeypatch):
    calls, kind = [], preconditioners.SpectralPreconditioner
    honest = kind.relaxed_solve
    monkeypatch.setattr(kind, "relaxed_solve", lambda *call: calls.append(1) or honest(*call))
    return calls


def smooth(shape):
    return np.random.default_rng(0).standard_normal(shape).cumsum(1).cumsum(2).cumsum(2)


def test_anderson_mixing_keeps_admm_short(admm_iterations):
    assert SylvesterGraphicalModel(0.3, rescale=False).fit(smooth((20, 8, 40))).converged_
    assert 0 < len(admm_iterations) <= 1300  # over 3,000 without it


def test_balancing_recovers_from_a_poor_rho(admm_iterations):
    X = smooth((20, 4, 24))
    model = SylvesterGraphicalModel(0.1, center=False, rescale=False, tol=1e-3).fit(X)
    surrogate = surrogate_of(X / model.scale_ / np.sqrt(len(X)))
    point = surrogate.packing.join(model.psi_) * model.scale_
    objective = Objective(surrogate.packing, barriers.LogDeterminant, QuadraticTerm(), [0.08] * 2)
    start = objective.at(point, surrogate(point))
    admm_iterations.clear()
    hessian = preconditioners.SpectralPreconditioner(surrogate, start.barrier.curvature(), 300)
    hessian.proximal_step(point, start.gradient, start.weights)
    assert 0 < len(admm_iterations) <= 40  # over 130 without it


def test_a_step_on_the_edges_is_nearly_newtons():
    X = smooth((20, 6, 30))
    model = SylvesterGraphicalModel(0.3, center=False, rescale=False).fit(X)
    surrogate = surrogate_of(X / model.scale_ / np.sqrt(len(X)))
    packing = surrogate.packing
    point = packing.join(model.psi_) * model.scale_
    objective = Objective(packing, barriers.LogDeterminant, QuadraticTerm(), [0.0] * 2).unpenalised(
        point
    )
    start, entries = objective.at(point, surrogate(point)), np.flatnonzero(point)

    def column(entry):
        step = np.zeros_like(point)
        step[entry] += 5e-8
        step[packing.transposed[entry]] += 5e-8
        moved = objective.at(point + step, surrogate(point + step))
        return (moved.gradient - start.gradient)[entries] / 1e-7

    hessian, slope = np.array([column(entry) for entry in entries]), start.gradient[entries]
    newton = working_newton.WorkingNewton(surrogate, start.barrier.curvature(), entries)
    step = newton.proximal_step(point, start.gradient, start.weights) - point
    assert not np.delete(step, entries).any()
    gain = -slope @ step[entries] - step[entries] @ hessian @ step[entries] / 2
    assert gain > 0.8 * slope @ np.linalg.pinv(hessian, 1e-7) @ slope / 2


def test_the_primal_dual_hessian_is_the_dense_one():
    rng = np.random.default_rng(0)
    factors, steps = (
        [(m := rng.standard_normal((d, d))) @ m.T * size for d in (3, 4)] for size in (1, -0.2)
    )
    barrier = barriers.LogDeterminant(factors)
    basis = np.kron(*barrier.curvature().bases)
    inverse, move = np.linalg.inv(oracle.kronecker_sum(factors)), oracle.kronecker_sum(steps)
    multipliers = barrier.multipliers_after(barrier, None, steps)
    newton = basis.T @ (inverse - inverse @ move @ inverse) @ basis
    np.testing.assert_allclose(multipliers.ravel(), newton.diagonal())

    bases, scales, (coupling,), _ = barrier.curvature(multipliers)
    rotated = [v.T @ step @ v for v, step in zip(bases, steps, strict=True)]
    bend = sum(np.sum(scale * step**2) for scale, step in zip(scales, rotated, strict=True))
    bend += 2 * rotated[0].diagonal() @ coupling @ rotated[1].diagonal()
    dual = basis * multipliers.ravel() @ basis.T
    assert bend == pytest.approx(np.trace(dual @ move @ inverse @ move))
