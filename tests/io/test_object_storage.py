"""s3:// URLs, against a MinIO server on loopback."""

import contextlib
import http.client
import json
import os
import shutil
import socket
import subprocess
import uuid

import fsspec
import psutil
import pytest
import xarray as xr
from click.testing import CliRunner

import palm_dist
from palm_dist import InputError, ResourceError, listening
from palm_dist.cli import main
from palm_dist.io.paths import exists, names_in
from palm_dist.io.write.arrays import write_array
from tests.engine import rigs

USER, PASSWORD = "test-user", "test-password"
pytestmark = [
    pytest.mark.end_to_end,
    pytest.mark.skipif(not shutil.which("minio"), reason="MinIO is not installed"),
]


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    s3fs, folder = pytest.importorskip("s3fs"), tmp_path_factory.mktemp("minio")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [shutil.which("minio"), "server", "--quiet", f"--address={address}", folder / "data"]
    settings = {"MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": PASSWORD, "HOME": str(folder)}
    settings |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "MINIO_CI_CD": "on"}
    with (
        rigs.running(command, env=settings, stderr=subprocess.DEVNULL) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        # No account, endpoint or proxy of the user's may be used, here or by the workers.
        for name in list(os.environ):
            if name.upper().startswith(("AWS_", "FSSPEC_")) or name.upper().endswith("_PROXY"):
                patch.delenv(name)
        for name, value in {
            "AWS_ENDPOINT_URL": f"http://{address}",
            "AWS_ACCESS_KEY_ID": USER,
            "AWS_SECRET_ACCESS_KEY": PASSWORD,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "FSSPEC_S3_ENDPOINT_URL": f"http://{address}",
        }.items():
            patch.setenv(name, value)
        patch.setitem(fsspec.config.conf, "s3", {"endpoint_url": f"http://{address}"})
        rigs.wait_until(lambda: rigs.listeners([psutil.Process(server.pid)]))
        rigs.wait_until(lambda: is_ready(address))
        yield s3fs.S3FileSystem(use_listings_cache=False)


def is_ready(address):
    with contextlib.closing(http.client.HTTPConnection(address)) as connection:
        connection.request("GET", "/minio/health/cluster")
        return connection.getresponse().status == 200


@pytest.fixture(scope="module")
def client(s3):
    with palm_dist.local_cluster(2, threads=1) as client:
        yield client


@pytest.fixture
def bucket(s3):
    s3.mkdir(name := uuid.uuid4().hex)
    return f"s3://{name}"


def test_the_command_fits_from_and_saves_to_a_bucket(s3, bucket):
    data, extra = (
        rigs.write_store(f"{bucket}/x.zarr", rigs.samples("sylvester", 1)),
        ["--overwrite"],
    )
    command = ["fit", "sylvester", data, "--sample-axis=0", "--alpha=0.02"]
    command += ["-o", f"{bucket}/model.zarr"]
    done = subprocess.run([*rigs.COMMAND, *command], capture_output=True, text=True)
    assert done.stderr.startswith("Converged") and done.stderr.count("\n") == 1, done.stderr
    rigs.write_store(data, values := rigs.samples("sylvester"))
    assert CliRunner().invoke(main, command + extra).exit_code == 0
    rigs.assert_same(palm_dist.load(f"{bucket}/model.zarr"), rigs.fit("sylvester", values))
    assert len(s3.ls(f"{bucket}/model.zarr")) == 2
    assert "already exists" in CliRunner().invoke(main, command).output
    assert "is the input" in CliRunner().invoke(main, [*command[:-1], data, *extra]).output


@pytest.mark.parametrize("kind", rigs.KINDS[:2])
def test_workers_read_a_bucket_and_the_fit_resumes_from_it(
    client, bucket, kind, tmp_path, monkeypatch
):
    rigs.act_large(monkeypatch, kind)
    data, progress = rigs.write_store(f"{bucket}/x.zarr", rigs.samples(kind)), f"{bucket}/progress"

    def interrupt(event):
        if event.done > 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), listening(interrupt):
        rigs.fit(kind, data, checkpoint=progress)
    with pytest.raises(InputError, match="other settings"):
        rigs.fit(kind, data, checkpoint=progress, tol=1e-3)
    rigs.fit(kind, data, checkpoint=progress).save(f"{bucket}/model.zarr")
    expected = rigs.fit(kind, rigs.write_store(tmp_path / "x.zarr", rigs.samples(kind)))
    rigs.assert_same(palm_dist.load(f"{bucket}/model.zarr"), expected)


def test_a_lost_object_is_named(s3, client, bucket):
    data = rigs.write_store(f"{bucket}/x.zarr", rigs.samples("sylvester"))
    s3.rm_file(f"{data}/c/6/0/0")
    with pytest.raises(InputError, match="Chunk c/6/0/0 is missing"):
        rigs.fit("sylvester", data)


def test_overwriting_takes_a_name_literally(s3, bucket):
    for name, value in (("k1", 1.0), ("k[1]", 2.0), ("k[1]", 3.0)):
        write_array(xr.DataArray([[value, 0]] * 2), f"{bucket}/{name}.zarr", overwrite=True)
    assert sorted(names_in(bucket)) == ["k1.zarr", "k[1].zarr"]
    assert [palm_dist.open_source(f"{bucket}/{k}.zarr").read()[0, 0] for k in ("k1", "k[1]")] == [
        1,
        3,
    ]


def test_a_file_that_another_program_has_just_written_is_seen(s3, bucket):
    s3.pipe_file(f"{bucket}/old.csv", b"")
    assert names_in(bucket) == ["old.csv"] and not exists(f"{bucket}/new.csv")
    s3.pipe_file(f"{bucket}/new.csv", b"")
    assert exists(f"{bucket}/new.csv")


@pytest.mark.parametrize("option", ["--output", "--checkpoint"])
def test_a_missing_bucket_is_named_before_the_fit(s3, bucket, option):
    data = str(palm_dist.datasets.FOLDER / "airport_hours.zarr")
    command = ["fit", "sylvester", data, f"--output={bucket}/m", f"{option}=s3://absent/m"]
    events = []
    with listening(events.append):
        result = CliRunner().invoke(main, command)
    assert "s3://absent/m: The specified bucket does not exist" in result.stderr and not events


@pytest.mark.parametrize("name", ["x.zarr", "x.csv"])
def test_a_public_bucket_is_read_as_the_error_advises(s3, bucket, monkeypatch, name):
    write_array(xr.DataArray([[1.0, 2], [3, 4]]), data := f"{bucket}/{name}")
    arn = f"arn:aws:s3:::{bucket[5:]}"
    grant = {"Effect": "Allow", "Principal": "*", "Action": ["s3:GetObject", "s3:ListBucket"]}
    policy = {"Version": "2012-10-17", "Statement": [grant | {"Resource": [arn, f"{arn}/*"]}]}
    s3.call_s3("put_bucket_policy", Bucket=bucket[5:], Policy=json.dumps(policy))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("BOTO_CONFIG", os.devnull)
    monkeypatch.setitem(fsspec.config.conf["s3"], "anon", False)  # and so a new connection
    for read in (palm_dist.open_source, palm_dist.load):
        with pytest.raises(InputError, match="FSSPEC_S3_ANON=true"):
            read(data)
    fsspec.config.set_conf_env(fsspec.config.conf, {"FSSPEC_S3_ANON": "true"})
    assert palm_dist.open_source(data).read()[1, 1] == 4


def test_a_worker_with_the_wrong_password_is_named(client, bucket):
    def use_password(password):
        os.environ["AWS_SECRET_ACCESS_KEY"] = password
        fsspec.get_filesystem_class("s3").clear_instance_cache()

    data, address = (
        rigs.write_store(f"{bucket}/x.zarr", rigs.samples("counts")),
        max(client.nthreads()),
    )
    client.run(use_password, "mistyped", workers=[address])
    try:
        with pytest.raises(ResourceError, match=f"{address} cannot see {data} .*PermissionError"):
            rigs.fit("node blocks", data)
    finally:
        client.run(use_password, PASSWORD, workers=[address])
