"""Each notebook runs, and finds what its text says."""

from pathlib import Path

import nbclient
import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_core.utils import run_sync

pytestmark = pytest.mark.end_to_end

FOLDER = Path(__file__).parents[1] / "notebooks"
CLAIMS = {
    "1_tensor_graphs": ["model.converged_", "0 < search.best_index_ < len(search.results_) - 1"],
    "2_convection_diffusion": [
        "np.abs(steady.psi_[0] - stencil).max() < 0.05",
        "np.allclose(physics[:2], [0.5, 0.2], rtol=0.02)",
        "errors['model'] < errors['persistence']",
    ],
    "3_airport_delays": [
        "mean_km['top 50 edges'] < 700 and mean_km['all pairs'] == 2019",
        "gains['relative likelihood'].min() > 1.5",
    ],
    "4_counts": [
        "{(e.source, e.target): e.weight > 0 for e in model.edges().itertuples()}"
        " == {pair: weight > 0 for pair, weight in links.items()}",
        "np.abs(drawn.corr() - counts.corr()).max(axis=None) < 0.12",
        "precision.loc[1600].min() >= 0.97",
    ],
    "5_cluster": [
        "not victims and distance(survivor) < 1e-9",
        "distance(resumed) < 1e-9 and not folder.exists()",
    ],
    "6_microbiome": [
        "model.depth_ is not None and found.iloc[0, 0] >= 28 and found.iloc[0, 1] <= 1",
        "found['false edges'].iloc[1:].min() > 10",
    ],
    "7_field_with_gaps": [
        "len(neighbours) >= 20 and neighbours.mean() > 0.7",
        "scores['model'] < 0.8 * scores['interpolation'] and 0.86 < scores['covered'] < 0.95",
        "(table['rmse'] < table['persistence_rmse']).all()",
        "table['coverage'].between(0.86, 0.94).all()",
    ],
    "8_count_models": [
        "(errors.drop('the training rows').idxmin() == 'default').all()",
        "(errors.loc['default'] < 1.1 * errors.loc['the training rows']).all()",
    ],
}


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    """One for all the notebooks, since loading the libraries takes longer than most of them."""
    folder, manager = tmp_path_factory.mktemp("notebooks"), AsyncKernelManager(ip="127.0.0.1")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IPYTHONDIR", str(folder / "ipython"))
        patch.delenv("MPLBACKEND", raising=False)
        run_sync(manager.start_kernel)(cwd=folder)
    yield manager
    run_sync(manager.shutdown_kernel)(now=True)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)
def test_the_notebook_runs(kernel, path):
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    claims = [nbformat.v4.new_code_cell(f"assert {claim}") for claim in CLAIMS[path.stem]]
    notebook.cells = [nbformat.v4.new_code_cell("%reset -f"), *notebook.cells, *claims]
    client = nbclient.NotebookClient(notebook, kernel, timeout=600, startup_timeout=300)
    try:
        client.execute()
    finally:
        client.kc.stop_channels()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert not [output.text for output in outputs if "Warning" in output.get("text", "")]
    assert any({"image/png", "text/html"} & set(output.get("data", ())) for output in outputs)
