"""Each reader beside the bare library that it uses, and the speed and memory of `convert`."""

import subprocess
import sys

import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse
import xarray as xr
import zarr

from benchmarks.harness import case, real_data, report, timed
from palm_dist import convert, open_source
from palm_dist.io.write.arrays import write_array

# ru_maxrss starts from the parent's size, so the child samples its own.
PEAK_MEMORY = """
import sys, threading, time, psutil, pyarrow.parquet, anndata, netCDF4
from palm_dist import convert
process = psutil.Process()
start = peak = process.memory_info().rss
worker = threading.Thread(target=convert, args=sys.argv[1:])
worker.start()
begun = time.perf_counter()
while worker.is_alive():
    peak = max(peak, process.memory_info().rss)
    time.sleep(0.005)
print(time.perf_counter() - begun, peak - start)
"""


def compare(name, path, bare):
    theirs, _ = timed(lambda: bare(path))
    ours, _ = timed(lambda: open_source(path).read())
    report(name, seconds=ours, bare_seconds=theirs, share_of_bare_rate=theirs / ours)


def dated_table(rows, columns):
    values = np.random.default_rng(0).gamma(2, 10, (rows, columns)).round(2)
    index = pd.date_range("2001-01-01", periods=rows, freq="h", name="date")
    return pd.DataFrame(values, index, [f"x{k}" for k in range(columns)])


def cells(rows, columns, density=0.03):
    import anndata

    rng = np.random.default_rng(0)
    counts = scipy.sparse.random_array((rows, columns), density=density, format="csr", rng=rng)
    return anndata.AnnData((counts * 9).ceil().astype(np.float32))


@case
def tables(scratch):
    def csv(path):
        return pd.read_csv(path, index_col=0, parse_dates=True).to_numpy()

    for rows, columns in [(400_000, 10), (50_000, 100), (500, 10_000)]:
        table = dated_table(rows, columns)
        table.to_csv(scratch / "a.csv")
        compare(f"CSV {rows} x {columns}", scratch / "a.csv", csv)
        table.to_parquet(scratch / "a.parquet")
        compare(
            f"Parquet {rows} x {columns}",
            scratch / "a.parquet",
            lambda path: pd.read_parquet(path).to_numpy(),
        )
    dated_table(2000, 50).to_excel(scratch / "a.xlsx")
    compare("Excel 2000 x 50", scratch / "a.xlsx", pd.read_excel)


@case
def real_tables(scratch):
    for name in ("crime_lapd.csv", "brca_raw.csv.gz"):
        compare(name, real_data(name), lambda path: pd.read_csv(path).to_numpy())


@case
def sparse(scratch):
    import anndata

    data = cells(50_000, 2000)
    data.write_h5ad(scratch / "a.h5ad")
    compare("h5ad, 3 million entries", scratch / "a.h5ad", anndata.read_h5ad)
    scipy.sparse.save_npz(scratch / "a.npz", data.X)
    compare("npz", scratch / "a.npz", scipy.sparse.load_npz)
    scipy.io.mmwrite(scratch / "a.mtx", data.X)
    compare("Matrix Market", scratch / "a.mtx", lambda path: scipy.io.mmread(path).tocsr())


@case
def arrays(scratch):
    data = xr.DataArray(np.random.default_rng(0).standard_normal((2000, 128, 128), np.float32))
    readers = {
        "npy": np.load,
        "nc": xr.load_dataarray,
        "zarr": lambda path: zarr.open_array(path / "values", mode="r")[:],
    }
    for suffix, bare in readers.items():
        path = scratch / f"a.{suffix}"
        write_array(data, path)
        compare(f"{suffix}, 125 MiB", path, bare)
        seconds, _ = timed(lambda path=path: convert(path, scratch / "b.zarr", overwrite=True))
        copy, _ = timed(
            lambda path=path, bare=bare: zarr.create_array(
                scratch / "c.zarr", data=np.asarray(bare(path)), overwrite=True
            )
        )
        report(f"convert {suffix}", seconds=seconds, times_a_copy_through_memory=seconds / copy)


@case
def convert_memory(scratch):
    """The peak should stay level when the data grow fourfold."""
    for scale in (1, 4):
        folder = scratch / str(scale)
        folder.mkdir()
        table = dated_table(4000, 500).reset_index(drop=True)
        text = table.to_csv(index=False, header=False)
        (folder / "a.csv").write_text(",".join(table) + "\n" + text * 8 * scale)
        values = np.tile(table.to_numpy(), (8 * scale, 1))
        pd.DataFrame(values, columns=table.columns).to_parquet(
            folder / "a.parquet", row_group_size=32_000
        )
        np.save(folder / "a.npy", values)
        xr.DataArray(values).to_netcdf(folder / "a.nc")
        zarr.create_array(folder / "by_column.zarr", data=values, chunks=(len(values), 10))
        np.savez(folder / "dense.npz", values)
        data = cells(len(values), 1000, density=0.3)
        data.write_h5ad(folder / "by_row.h5ad")
        scipy.sparse.save_npz(folder / "sparse.npz", data.X, compressed=False)
        scipy.io.mmwrite(folder / "a.mtx", data.X)
        data.X = data.X.tocsc()
        data.write_h5ad(folder / "by_column.h5ad")
        for path in sorted(folder.iterdir()):
            output = scratch / f"{scale}-{path.name}.zarr"
            command = [sys.executable, "-c", PEAK_MEMORY, path, output]
            seconds, peak = map(float, subprocess.check_output(command).split())
            size = open_source(output).nbytes
            report(path.name, data_MiB=size >> 20, peak_MiB=int(peak) >> 20, seconds=seconds)
