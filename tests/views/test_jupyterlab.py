"""The live dashboard, the summary and the explorer in a real JupyterLab on loopback."""

import json
import os
import re
import secrets
import subprocess
import sys
import threading

import nbformat
import pytest

pytestmark = pytest.mark.end_to_end

# The fit stands still at steps 2 and 3, with the kernel blocked, until the test lets it go on.
CELLS = [
    """
import pathlib, time
import palm_dist
from palm_dist import datasets

steps = []

def stand_still(event):
    steps.extend([event] * (event.residual is not None))
    while len(steps) in (2, 3) and not pathlib.Path(f"go-{len(steps)}").exists():
        time.sleep(0.02)

hours = datasets.airport_hours()
hours["airport"] = [code.replace("LAX", "$LAX$ <i>") for code in hours["airport"].values]
with palm_dist.local_cluster(1, dashboard=True):
    with palm_dist.live_dashboard(), palm_dist.listening(stand_still):
        model = palm_dist.SylvesterGraphicalModel().fit(hours)
model
""",
    "palm_dist.explore(model)",
]
STEPS_DRAWN = "document.querySelector('.palm-dist-live polyline')?.points.length"
OPTIONS = [
    "--no-browser",
    "--allow-root",
    "--expose-app-in-browser",
    "--ip=127.0.0.1",
    "--port=0",
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
]
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
}


@pytest.fixture
def lab(tab, tmp_path):
    """The address of a notebook, in a server that shares no setting with the user's."""
    pytest.importorskip("jupyterlab")
    cells = [nbformat.v4.new_code_cell(cell.strip()) for cell in CELLS]
    metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=metadata), tmp_path / "fit.ipynb")
    for plugin, settings in SETTINGS.items():
        file = tmp_path / f"home/lab/user-settings/@jupyterlab/{plugin}.jupyterlab-settings"
        file.parent.mkdir(parents=True)
        file.write_text(json.dumps(settings))
    folders = ["JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"]
    token = secrets.token_hex()
    with subprocess.Popen(
        [sys.executable, "-m", "jupyterlab", *OPTIONS],
        cwd=tmp_path,
        env=os.environ | dict.fromkeys(folders, str(tmp_path / "home")) | {"JUPYTER_TOKEN": token},
        stdin=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as server:
        try:
            found = (re.search(r"http://127\.0\.0\.1:[1-9]\d*", line) for line in server.stderr)
            address = next(filter(None, found))[0]
            threading.Thread(target=server.stderr.read, daemon=True).start()
            yield f"{address}/lab/tree/fit.ipynb?token={token}"
        finally:
            server.terminate()  # it ends its kernel


def test_a_fit_is_watched_and_then_explored(lab, page, tmp_path):
    page.goto(lab)
    page.wait_for_function(
        "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'"
    )
    page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
    live = page.locator(".palm-dist-live")

    page.wait_for_function(f"{STEPS_DRAWN} == 2")
    live.get_by_text("tcp://127.0.0.1").wait_for()
    anchor = page.get_by_role("link", name="dask's dashboard").element_handle()
    link, place = anchor.get_attribute("href"), anchor.bounding_box()
    assert link.startswith("http://127.0.0.1:")
    assert page.request.get(link).ok

    (tmp_path / "go-2").touch()
    page.wait_for_function(f"{STEPS_DRAWN} == 3")
    assert re.search(r"pass \d+, residual", live.inner_text())
    live.locator("polyline").nth(3).wait_for()  # residual, objective, and two modes' edges
    assert page.locator(".palm-dist-summary").count() == 0
    assert anchor.bounding_box() == place  # the same element, so no click on it is lost
    assert "updated 20" in live.inner_text()

    (tmp_path / "go-3").touch()
    live.get_by_text("finished").wait_for()
    assert page.get_by_role("link", name="dask's dashboard").count() == 0
    explorer = page.frame_locator("iframe[title='Graph explorer']")
    explorer.get_by_text("30 nodes, 60 of").wait_for()
    explorer.get_by_role("slider").last.press("ArrowRight")
    explorer.get_by_text("30 nodes, 61 of").wait_for()
    with page.expect_download() as download:
        explorer.get_by_role("button", name="Save picture").click()
    assert download.value.suggested_filename == "airport-network.png"
    assert "$LAX$ <i>" in page.locator(".palm-dist-summary").inner_text()
    assert page.locator("[data-mime-type='application/vnd.jupyter.stderr']").count() == 0
