"""A large sparse AnnData matrix stays in its store, and the tasks read their own rows."""

import cloudpickle
import numpy as np
import pandas as pd
import pytest
import zarr

from benchmarks.battery import planted
from palm_dist import InputError, SquareRootGraphicalModel, convert, open_source
from palm_dist.io.arrays import memory

anndata = pytest.importorskip("anndata")
pytestmark = pytest.mark.filterwarnings("ignore:Writing zarr v2")
COUNTS = planted.counts(3000, 20, 0.4)


@pytest.fixture(params=["h5ad", "zarr"])
def path(request, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "SMALL_FILE", 0)
    cells, path = anndata.AnnData(COUNTS), tmp_path / f"cells.{request.param}"
    getattr(cells, f"write_{request.param}")(path)
    return path


def test_a_task_carries_only_a_description_of_its_rows(path):
    source = open_source(path)
    assert source.is_sparse
    assert not source.in_memory
    part = source.select(100, 2000).select(50, 1000).unlabelled()
    assert len(cloudpickle.dumps(part)) < part.nbytes / 5
    np.testing.assert_array_equal(part.read().toarray(), COUNTS[150:1100].toarray())


def test_columns_are_chosen_and_the_matrix_is_turned(path, tmp_path):
    dense, chosen = COUNTS.toarray(), open_source(path, columns=["7", "2", "4"], covariates="4")
    np.testing.assert_array_equal(chosen, dense[:, [7, 2]])
    np.testing.assert_array_equal(open_source(chosen, drop="7"), dense[:, [2]])
    np.testing.assert_array_equal(open_source(path, transpose=True), dense.T)
    convert(open_source(path), tmp_path / "dense.zarr")
    np.testing.assert_array_equal(open_source(tmp_path / "dense.zarr"), dense)


def test_a_model_answers_as_for_the_matrix_in_memory(path):
    stored, held = (SquareRootGraphicalModel().fit(X) for X in (path, anndata.AnnData(COUNTS)))
    assert len(held.edges()) > 5
    pd.testing.assert_frame_equal(stored.edges(), held.edges())
    assert stored.score(path) == pytest.approx(held.score(anndata.AnnData(COUNTS)))


@pytest.mark.parametrize("path", ["zarr"], indirect=True)
def test_an_index_out_of_range_is_an_error_when_it_is_read(path):
    zarr.open_array(path / "X/indices")[5] = 99
    with pytest.raises(InputError, match=r"cells\.zarr is damaged"):
        SquareRootGraphicalModel().fit(path)
