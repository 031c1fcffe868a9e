"""Small files that declare huge contents are refused by a process with little memory."""

import gzip
import io
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import h5py
import netCDF4
import nibabel
import numpy as np
import pytest
import zarr

HUGE = 10**11
BIOM = json.loads((Path(__file__).parent / "inputs" / "table.biom").read_text())
SCRIPT = """
import pathlib, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
from palm_dist import InputError, convert, open_source
for path in sorted(pathlib.Path(sys.argv[1]).glob("in/*")):
    for read in (open_source, lambda path: convert(path, path.parents[1] / "out.zarr")):
        try:
            print(path.name, "was read:", read(path))
        except InputError as error:
            print(path.name, "refused:", error)
"""


def write_files(folder):
    for name, form, sizes in [
        ("entries", "coordinate", f"9 9 {HUGE}\n1 1 1"),
        ("rows", "coordinate", f"{HUGE} 9 1\n1 1 1"),
        ("dense", "array", "1000000 100000\n1"),
    ]:
        text = f"%%MatrixMarket matrix {form} real general\n{sizes}\n"
        (folder / f"{name}.mtx.gz").write_bytes(gzip.compress(text.encode()))
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": (HUGE, 2)}
    )
    (folder / "a.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile(folder / "dense.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    np.savez(folder / "coo.npz", format="coo", shape=(HUGE, 2), data=[1.0], row=[0], col=[0])
    (folder / "a.biom").write_text(json.dumps(BIOM | {"shape": [HUGE, 30]}))
    for name in ("a.loom", "a.h5"):
        with h5py.File(folder / name, "w") as file:
            file.create_dataset("matrix", (HUGE, 2), "f4", chunks=(100, 2))
    with h5py.File(folder / "a.h5ad", "w") as file:
        file.create_dataset("X", (HUGE, 2), "f4", chunks=(100, 2))
        for table in ("obs", "var"):
            file.create_dataset(f"{table}/i", (HUGE,), "S4", chunks=(100,)).parent.attrs[
                "_index"
            ] = "i"
    with h5py.File(folder / "a.mat", "w", userblock_size=512) as file:
        file.create_dataset("X", (HUGE, 2), "f8", chunks=(100, 2))
    with (folder / "a.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    with netCDF4.Dataset(folder / "a.nc", "w") as file:
        for dimension, size in (("t", HUGE), ("x", 2)):
            file.createDimension(dimension, size)
        file.createVariable("a", "f4", ("t", "x"), chunksizes=(100, 2))
    image = nibabel.Nifti1Header()
    image.set_data_shape((30_000, 30_000, 100))
    (folder / "a.nii").write_bytes(image.binaryblock + bytes(8))
    (folder / "a.nii.gz").write_bytes(gzip.compress(image.binaryblock + bytes(8)))
    zarr.create_array(folder / "a.zarr", shape=(HUGE, 2), chunks=(100, 2), dtype="f4")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_every_reader_refuses_at_once(tmp_path):
    (folder := tmp_path / "in").mkdir()
    write_files(folder)
    lines = subprocess.check_output(
        [sys.executable, "-c", SCRIPT, tmp_path], text=True
    ).splitlines()
    assert len(lines) == 2 * len(list(folder.iterdir()))
    for line in lines:
        assert "refused" in line and ("declares" in line or "truncated" in line), line
