import cloudpickle
import dask
import dask.array as da
import distributed
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray as xr
import zarr
from sklearn.exceptions import ConvergenceWarning

from palm_dist import InputError, ResourceError, SquareRootGraphicalModel, listening
from palm_dist.sqr.design.matrix import PortableDesign
from palm_dist.sqr.families import FAMILIES
from palm_dist.sqr.schedule import by_nodes
from palm_dist.sqr.schedule.by_rows import RowPasses
from palm_dist.sqr.solver.problem import Problem
from palm_dist.sqr.table import tiles
from palm_dist.sqr.table.margins import Margins
from palm_dist.sqr.table.rows import Rows
from tests.oracles import sqr as oracle

COUNTS = oracle.correlated_table("poisson", 3000, 60)


class Killed(Exception):
    pass


def fit(X, family="poisson", **settings):
    return SquareRootGraphicalModel(family, **settings).fit(X)


def stored(values, path, chunks):
    zarr.create_array(path, data=values, chunks=chunks)
    return path


@pytest.mark.parametrize("penalty", ["l1", "mcp"])
def test_both_shapes_give_one_answer(family, penalty, use_row_passes, monkeypatch):
    X = da.from_array(oracle.correlated_table(family, 1500, 9), chunks=(400, 4))
    blocks = fit(X, family=family, penalty=penalty, tol=1e-9)
    use_row_passes()
    monkeypatch.setattr(tiles, "TILE_ENTRIES", 9 * 300)
    passes = fit(X, family=family, penalty=penalty, tol=1e-9)
    # The margins, the noise, the rows, and the moments for the refitted joint.
    assert blocks.n_passes_ == 5 < passes.n_passes_ == passes.history_.passes.iloc[-1]
    for name in ("phi_", "theta_", "node_phi_", "node_theta_"):
        np.testing.assert_allclose(getattr(passes, name), getattr(blocks, name), atol=1e-7)


def test_sparse_counts_take_few_passes(tmp_path, use_row_passes):
    rng = np.random.default_rng(0)
    X = rng.poisson(0.1 * rng.gamma(1, 1, (40_000, 5))[:, np.arange(20) % 5]).astype(np.int32)
    X[:4999], X[4999, 0] = 0, 1
    blocks = fit(sp.csr_array(X))
    use_row_passes()
    passes = fit(stored(X, tmp_path / "x.zarr", (5000, 20)))
    assert passes.n_passes_ <= 15
    np.testing.assert_allclose(passes.phi_, blocks.phi_, atol=1e-4)


def test_every_kind_of_input_gives_one_answer(tmp_path):
    X = COUNTS[:400, :8]
    expected = fit(X, tol=1e-9).phi_
    frame = pd.DataFrame(X.astype(int), columns=list("abcdefgh"))
    frame.to_csv(tmp_path / "x.csv", index=False)
    rows, columns = np.nonzero(X)
    halves = np.repeat(X[rows, columns] / 2, 2)  # duplicate entries, which a sparse matrix adds up
    pointers = 2 * np.searchsorted(rows, np.arange(401))
    for data in (
        frame,
        tmp_path / "x.csv",
        X.astype(np.uint8),
        np.asfortranarray(X, np.float32),
        sp.coo_matrix(X),
        sp.csr_array((halves, np.repeat(columns, 2), pointers)),
        xr.DataArray(da.from_array(X, chunks=(70, 3))),
        stored(X, tmp_path / "x.zarr", (90, 5)),
    ):
        np.testing.assert_allclose(fit(data, tol=1e-9).phi_, expected, atol=1e-7)
    assert set(fit(frame).edges().source) <= set("abcdefgh")


def test_a_wide_sparse_table_gives_sparse_parameters():
    X = sp.random_array((400, 2500), density=0.03, rng=0, data_sampler=lambda size: np.ones(size))
    model = fit(sp.hstack([X, X.tocsc()[:, :1]]))
    assert sp.issparse(model.phi_)
    assert sp.issparse(model.node_phi_)
    assert tuple(model.edges().iloc[0, :2]) == (0, 2500)


@pytest.mark.usefixtures("short_chains")
def test_the_scheduler_changes_no_result(use_row_passes):
    def everything():
        model = fit(COUNTS)
        return model.phi_, model.sample(20, 3), model.log_partition(3), model.pseudo_score(COUNTS)

    expected = everything()
    with dask.config.set(scheduler="synchronous"):
        np.testing.assert_equal(everything(), expected)
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    workers = {"processes": False, "n_workers": 2, "worker_dashboard_address": "127.0.0.1:0"}
    with distributed.Client(threads_per_worker=1, **loopback, **workers):
        np.testing.assert_equal(everything(), expected)
        use_row_passes()
        np.testing.assert_allclose(fit(COUNTS).phi_, expected[0], atol=1e-5)


def fit_until(unit, done, **settings):
    def kill(event):
        if event.unit == unit and event.done == done:
            raise Killed

    with pytest.raises(Killed), listening(kill):
        fit(COUNTS, **settings)


def test_a_resumed_fit_repeats_no_pass(tmp_path, use_row_passes):
    use_row_passes()
    whole = fit(COUNTS)
    fit_until("pass", 5, checkpoint=tmp_path / "saved")
    with pytest.raises(InputError, match="other data"):
        fit(COUNTS[::-1], checkpoint=tmp_path / "saved")
    resumed = fit(COUNTS, checkpoint=tmp_path / "saved")
    assert resumed.n_passes_ == whole.n_passes_ - 5 + 3  # the three before the solver count again
    np.testing.assert_array_equal(resumed.phi_, whole.phi_)
    with pytest.raises(InputError, match="other data"):  # even where nothing is left to compute
        fit(COUNTS[::-1], checkpoint=tmp_path / "saved")


def test_node_groups_resume_even_on_workers_of_another_size(tmp_path, use_row_passes, monkeypatch):
    def cut_into(count):
        monkeypatch.setattr(RowPasses, "blocks", lambda _, nodes: np.array_split(nodes, count))

    use_row_passes()
    cut_into(3)
    whole = fit(COUNTS)
    for name in ("same", "other"):
        fit_until("pass", 14, checkpoint=tmp_path / name)
    resumed = fit(COUNTS, checkpoint=tmp_path / "same")
    assert resumed.n_passes_ == whole.n_passes_ - 14 + 3
    np.testing.assert_array_equal(resumed.phi_, whole.phi_)
    cut_into(2)
    np.testing.assert_allclose(
        fit(COUNTS, checkpoint=tmp_path / "other").phi_, whole.phi_, atol=1e-9
    )


def test_rows_travel_as_they_were_given_and_are_laid_out_once():
    problem = Problem(FAMILIES["poisson"], Margins.of(np.sqrt(COUNTS)), 1e-6)
    rows = PortableDesign([Rows(COUNTS.astype(np.int16), np.empty((len(COUNTS), 0)))], problem)
    assert rows.laid_out() is rows.laid_out()
    assert len(sent := cloudpickle.dumps(rows)) < 4 * COUNTS.size
    assert b"numba" not in sent
    assert cloudpickle.loads(sent).laid_out().n_rows == len(COUNTS)


def test_a_resumed_fit_solves_only_the_unfinished_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(by_nodes, "block_size", lambda n, p: 10)
    whole, events = fit(COUNTS), []
    fit_until("node block", 4, checkpoint=tmp_path / "saved")
    with pytest.raises(InputError, match="other data"):
        fit(COUNTS[::-1], checkpoint=tmp_path / "saved")
    with listening(events.append):
        resumed = fit(COUNTS, checkpoint=tmp_path / "saved")
    assert [event.done for event in events] == [5, 6]
    np.testing.assert_array_equal(resumed.phi_, whole.phi_)


def test_a_job_that_cannot_fit_is_refused_before_any_read():
    with pytest.raises(ResourceError, match=r"columns needs about .* but this machine has"):
        fit(da.zeros((10, 10**9), chunks=(1, 10**7)))


@pytest.mark.parametrize("limit", [1, 2, 3, 4])
@pytest.mark.parametrize("family", ["poisson", "exponential"])
def test_max_passes_bounds_the_solvers_reads_of_the_data(family, limit, use_row_passes):
    X = oracle.correlated_table(family, 300, 6)
    use_row_passes()
    with pytest.warns(ConvergenceWarning, match="unfinished"):
        model = fit(X, family=family, max_passes=limit, refit=False)
    assert model.n_passes_ == 3 + limit  # the survey, the probe and the noise come first
    SquareRootGraphicalModel.from_parameters(model.phi_, model.theta_, family)
