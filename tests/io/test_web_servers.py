"""http:// URLs, against a server on loopback that is busy now and then, and lists nothing."""

import functools
import http.server
import threading

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from palm_dist import InputError, ResourceError, open_source
from palm_dist.io import retry
from palm_dist.io.store.model import read_model, write_model
from palm_dist.io.write.arrays import write_array

pytest.importorskip("aiohttp")
LABELS = {"day": [10, 20, 30], "site": ["a", "b"], "batch": ("day", [0, 0, 1])}
DATA = xr.DataArray(np.arange(1.0, 7).reshape(3, 2), LABELS, ("day", "site"), name="x")


class Handler(http.server.SimpleHTTPRequestHandler):
    def send_head(self):
        if self.path.endswith(self.server.busy_at) and self.server.refusals:
            self.server.refusals -= 1
            return self.send_error(503)
        return super().send_head()

    def list_directory(self, path):
        self.send_error(self.server.listing_status)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("web")
    write_model(folder / "model.zarr", DATA.to_dataset(), False)
    for name in ("x.zarr", "x.csv"):
        write_array(DATA, folder / name)
    for version in (2, 3):
        DATA.to_zarr(folder / f"plain{version}.zarr", consolidated=False, zarr_format=version)
    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def server(served, monkeypatch):
    monkeypatch.setattr(retry, "RETRY_DELAYS", (0, 0, 0))
    served.busy_at, served.refusals, served.listing_status = "", 0, 404
    return served


@pytest.mark.parametrize("listing_status", [403, 404])
def test_models_and_labels_need_no_listing(server, listing_status):
    server.listing_status = listing_status
    xr.testing.assert_equal(read_model(f"{server.url}/model.zarr")["x"], DATA)
    for name, variable in [("x.zarr", None), ("plain2.zarr", "x"), ("plain3.zarr/x", None)]:
        source = open_source(f"{server.url}/{name}", variable=variable, covariates="batch")
        assert_array_equal(source, DATA)
        assert [list(axis.labels) for axis in source.axes] == [LABELS["day"], LABELS["site"]]
    with pytest.raises(InputError, match=r"cannot be listed\. Name the array with --variable"):
        open_source(f"{server.url}/plain3.zarr")


@pytest.mark.parametrize(
    ("name", "busy_at"),
    [("x.zarr", "x/c/0/0"), ("x.zarr", "zarr.json"), ("x.csv", ""), ("model.zarr", "x/c/0/0")],
)
def test_a_busy_server_is_asked_again_and_then_named(server, name, busy_at):
    def read(url=f"{server.url}/{name}"):
        return read_model(url)["x"] if name == "model.zarr" else open_source(url).read()

    server.busy_at, server.refusals = busy_at, 3
    assert_array_equal(read()[:, -2:], DATA)
    server.refusals = 100
    with pytest.raises(ResourceError, match="answers 503 Service Unavailable"):
        read()


def test_a_web_address_is_refused_as_an_output(server):
    with pytest.raises(InputError, match="can only be read"):
        write_array(DATA, f"{server.url}/new.zarr")
