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
truth.sample(1500, random_state=0, lazy=True).rechunk({0: 100}).to_zarr("samples.zarr")
watches = [contextlib.nullcontext, palm_dist.live_dashboard]

def seconds(fit, watch):
    start = time.perf_counter()
    with watch():
        fit()
    return time.perf_counter() - start

def idle_cores(fit, watch):
    "The kernel's use of the CPU while it has nothing to do but redraw."
    with watch():
        fit()
        start = time.process_time()
        time.sleep(2)
        return (time.process_time() - start) / 2

def compare(data, **settings):
    fit = lambda: palm_dist.SylvesterGraphicalModel(**settings).fit(data)
    seconds(fit, watches[1])
    # The two take turns at going first.
    pairs = [[seconds(fit, watch) for watch in watches[::k]][::k] for k in [1, -1] * 4]
    print(json.dumps([pairs, idle_cores(fit, watches[1]) - idle_cores(fit, watches[0])]))
"""
FITS = {
    "N = 1,500 from zarr, threads": "compare('samples.zarr')",
    "N = 1,500 from zarr, 2 workers": "with palm_dist.local_cluster(2): compare('samples.zarr')",
    "N = 60, PALM's many short passes": "compare(truth.sample(60, 0), solver='palm', tol=1e-3)",
}


@case
def dashboard(scratch):
    """32 × 32 × 32. No browser runs: its drawing is not the kernel's work."""
    import nbclient
    from nbformat.v4 import new_code_cell, new_notebook

    notebook = new_notebook(cells=[new_code_cell(code) for code in [SETUP, *FITS.values()]])
    nbclient.execute(notebook, cwd=scratch)
    for name, cell in zip(FITS, notebook.cells[1:], strict=True):
        (text,) = [output.text for output in cell.outputs if output.get("name") == "stdout"]
        pairs, cores = json.loads(text)
        plain, watched = np.array(pairs).T
        ratios = watched / plain
        report(
            name,
            seconds=np.median(plain),
            watched_over_plain=np.median(ratios),
            lowest=ratios.min(),
            highest=ratios.max(),
            percent_of_a_core=100 * cores,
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
        nodes=timed(model.nodes)[0],
        summary=timed(model._repr_html_)[0],
        report=timed(lambda: palm_dist.write_report(model, path, overwrite=True))[0],
        report_MB=path.stat().st_size / 1e6,
    )
