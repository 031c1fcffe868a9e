import os
import shutil
import types

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from palm_dist import AlphaSearch, SquareRootGraphicalModel, SylvesterGraphicalModel, datasets
from palm_dist.io.source import Axis

LOCAL = ("file:", "blob:", "data:", "http://127.0.0.1:")
# Without these, Chromium calls its maker at every start.
CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@pytest.fixture(scope="session")
def tensor():
    return SylvesterGraphicalModel().fit(datasets.airport_hours())


@pytest.fixture(scope="session")
def search():
    return AlphaSearch(SylvesterGraphicalModel(), alphas=8).fit(datasets.airport_hours())


@pytest.fixture(scope="session")
def awkward_labels():
    return ["$5 & $6", "</script><img src=x>", 'a<b &amp; "c"', "$$\\frac$$ @label", "_Zürich"]


@pytest.fixture(scope="session")
def awkward(awkward_labels):
    """Node 2 has a negative edge to 1, and positive ones to 0 and 3. Node 4 has none."""
    phi = -np.eye(5) / 2
    phi[0, 1], phi[1, 2], phi[2, 3], phi[0, 2] = 0.2, -0.3, 0.1, 0.25
    table = pd.DataFrame(phi + phi.T, awkward_labels, awkward_labels)
    return SquareRootGraphicalModel.from_parameters(table, np.zeros(5), "gaussian")


@pytest.fixture(scope="session")
def large():
    """5,000 nodes in a tree, and one strong negative edge from 10 to 4,990."""
    children = np.arange(1, 5000)
    ends = np.append(children // 3, 10), np.append(children, 4990)
    phi = sp.coo_array((np.append(np.full(4999, 0.05), -0.2), ends), shape=(5000, 5000))
    return SquareRootGraphicalModel.from_parameters(phi + phi.T, np.zeros(5000), "poisson")


@pytest.fixture(scope="session")
def chain():
    """Makes a tensor model of one mode, in which each label is linked to the next."""

    def make(labels, weight=-0.3):
        links = np.eye(len(labels), k=1) * np.linspace(weight, weight / 2, len(labels))[:, None]
        model = SylvesterGraphicalModel.from_parameters([np.eye(len(labels)) + links + links.T])
        model.axes_ = (Axis(len(labels), labels=np.array(labels, dtype=object)),)
        return model

    return make


@pytest.fixture
def outputs(monkeypatch):
    """What a notebook would be sent: each version of the link, and of the card."""
    pages, shell = {"link": [], "card": []}, types.SimpleNamespace(kernel=object())

    def display(data, display_id, **_):
        pages[display_id.rpartition("-")[2]].append(data["text/html"])

    monkeypatch.setattr("IPython.get_ipython", lambda: shell)
    monkeypatch.setattr("IPython.display.display", display)
    return pages


@pytest.fixture(scope="module")
def tab():
    """One for a module: Playwright holds this thread's event loop, so it must not outlast that.

    PALM_DIST_TEST_BROWSER=firefox uses a stock Firefox. Playwright 1.63 drives ESR 153; 1.66 fails.
    """
    name = os.environ.get("PALM_DIST_TEST_BROWSER", "chromium")
    program = os.environ.get(name.upper()) or shutil.which(name)
    if program is None:
        pytest.skip(f"{name} is not on PATH; .ci/browser-tools installs chromium")
    api = pytest.importorskip("playwright.sync_api")
    options = {"args": CHROMIUM_FLAGS} if name == "chromium" else {"channel": "moz-firefox"}
    with api.sync_playwright() as playwright:
        browser = getattr(playwright, name).launch(executable_path=program, **options)
        opened = browser.new_page()
        opened.set_default_timeout(120_000)
        opened.faults = faults = []

        def refuse(route):
            faults.append(f"asked for {route.request.url}")
            route.abort()

        opened.route(lambda url: not url.startswith(LOCAL), refuse)
        opened.on("pageerror", lambda error: faults.append(str(error)))
        opened.on("console", lambda line: line.type == "error" and faults.append(line.text))
        yield opened
        browser.close()


@pytest.fixture
def page(tab):
    """Fails the test if the console shows an error, or the page asks for another address."""
    tab.faults.clear()
    tab.set_viewport_size({"width": 1200, "height": 1100})
    yield tab
    assert not tab.faults
