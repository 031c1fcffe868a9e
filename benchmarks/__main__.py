"""Run the benchmarks: `python -m benchmarks [PREFIX...]`, or `--list` to see their names."""

import argparse
import importlib
import os
import pkgutil
import tempfile
import time
from pathlib import Path

from threadpoolctl import threadpool_info

from benchmarks.harness import CASES, Skip, matmul_rate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*", default=[""])
    parser.add_argument("--list", action="store_true")
    arguments = parser.parse_args()
    for module in pkgutil.walk_packages([str(Path(__file__).parent)], "benchmarks."):
        if module.name != "benchmarks.__main__":
            importlib.import_module(module.name)
    chosen = [name for name in CASES if name.startswith(tuple(arguments.prefixes))]
    if not chosen:
        parser.error("no benchmark has such a name; see --list")
    if arguments.list:
        print(*chosen, sep="\n")
        return
    kernel = next(
        (pool["architecture"] for pool in threadpool_info() if "architecture" in pool), "?"
    )
    print(f"{os.cpu_count()} cores, BLAS kernel {kernel}, {matmul_rate() / 1e9:.0f} GFLOP/s")
    for name in chosen:
        print(name, flush=True)
        start = time.perf_counter()
        with tempfile.TemporaryDirectory() as scratch:
            try:
                CASES[name](Path(scratch))
            except Skip as reason:
                print(f"  skipped: {reason}")
        print(f"  ({time.perf_counter() - start:.0f} s)", flush=True)


if __name__ == "__main__":
    main()
