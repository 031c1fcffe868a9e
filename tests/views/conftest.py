import os
import shutil

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from palm_dist import AlphaSearch, SquareRootGraphicalModel, SylvesterGraphicalModel, datasets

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


@pytest.fixture(scope="module")
def browser():
    """Playwright holds this thread's event loop, so it must not outlast the module."""
    program = os.environ.get("CHROMIUM") or shutil.which("chromium")
    if program is None:
        pytest.skip("chromium is not on PATH; .ci/browser-tools installs it")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=program, args=CHROMIUM_FLAGS)
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    """A tab that fails the test if its console shows an error, or it asks for another address."""
    faults = []

    def refuse(route):
        faults.append(f"asked for {route.request.url}")
        route.abort()

    tab = browser.new_page(viewport={"width": 1200, "height": 1100})
    tab.set_default_timeout(120_000)
    tab.route(lambda url: not url.startswith(("file:", "http://127.0.0.1:")), refuse)
    tab.on("pageerror", lambda error: faults.append(str(error)))
    tab.on("console", lambda line: line.type == "error" and faults.append(line.text))
    yield tab
    assert not faults
    tab.close()
