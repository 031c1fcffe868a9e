"""What the live dashboard adds to a fit in a real kernel, and how long large views take."""

import io
import json

import numpy as np
import scipy.sparse

import palm_dist
from benchmarks.harness import case, report, timed

SETUP = """
import contextlib, json, time
import numpy as np
import palm_dist

factors = [palm_dist.random_sparse_factor(32, random_state=k) for k in range(3)]
truth = palm_dist.SylvesterGraphicalModel.from_parameters(factors)
truth.sample(1000, random_state=0, lazy=True).rechunk({0: 100}).to_zarr("samples.zarr")

def seconds(model, watch):
    start = time.perf_counter()
    with watch():
        model.fit("samples.zarr")
    return time.perf_counter() - start

def compare(**settings):
    model = palm_dist.SylvesterGraphicalModel(**settings)
    watches = [contextlib.nullcontext, palm_dist.live_dashboard]
    seconds(model, watches[1])
    # The two take turns at going first.
    turns = [1, -1] * 3
    print(json.dumps([[seconds(model, watch) for watch in watches[::k]][::k] for k in turns]))
"""
FITS = {
    "threads": "compare()",
    "threads, PALM's many passes": "compare(solver='palm', tol=1e-3)",
    "2 workers": "with palm_dist.local_cluster(2): compare()",
}


@case
def dashboard(scratch):
    """32 × 32 × 32, N = 1,000, from zarr. No browser runs: its drawing is not the kernel's work."""
    import nbclient
    from nbformat.v4 import new_code_cell, new_notebook

    notebook = new_notebook(cells=[new_code_cell(code) for code in [SETUP, *FITS.values()]])
    nbclient.execute(notebook, cwd=scratch)
    for name, cell in zip(FITS, notebook.cells[1:], strict=True):
        (text,) = [output.text for output in cell.outputs if output.get("name") == "stdout"]
        plain, watched = np.array(json.loads(text)).T
        ratios = watched / plain
        report(
            name,
            seconds=np.median(plain),
            watched_over_plain=np.median(ratios),
            lowest=ratios.min(),
            highest=ratios.max(),
        )


@case
def large_graph(scratch):
    """5,000 nodes and 20,000 random edges."""
    from matplotlib.figure import Figure

    upper = scipy.sparse.triu(scipy.sparse.random_array((5000, 5000), density=0.0016, rng=0), 1)
    model = palm_dist.SquareRootGraphicalModel.from_parameters(
        -0.1 * (upper + upper.T), np.zeros(5000), "poisson"
    )

    def draw(plot):
        plot(model, ax=Figure().add_subplot()).figure.savefig(io.BytesIO())

    path = scratch / "report.html"
    report(
        "seconds",
        heat_map=timed(lambda: draw(palm_dist.plot_factors))[0],
        network=timed(lambda: draw(palm_dist.plot_network))[0],
        summary=timed(model._repr_html_)[0],
        report=timed(lambda: palm_dist.write_report(model, path, overwrite=True))[0],
        report_MB=path.stat().st_size / 1e6,
    )
