"""Every feature through the library and the command, on threads and on processes."""

import contextlib
import os
import subprocess
import sys
import time
import warnings

import numpy as np
import zarr

import palm_dist
from benchmarks.harness import case, report, timed
from benchmarks.tensors.sylvester import draw, random_factors
from palm_dist import (
    AlphaSearch,
    GeneralizedRootGraphicalModel,
    KroneckerSumGraphicalModel,
    SquareRootGraphicalModel,
    SylvesterGraphicalModel,
    datasets,
)

SIZES = {
    "tiny": ((4, 5, 6), 50, (100, 8)),
    "medium": ((16, 24, 32), 400, (4000, 100)),
    "large": ((16, 64, 64), 1000, (40_000, 200)),
}


def command(*arguments, **environment):
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "palm_dist", *map(str, arguments)],
        check=True,
        capture_output=True,
        env=os.environ | environment,
    )
    return time.perf_counter() - start


def with_gaps(values):
    return np.where(np.random.default_rng(1).random(values.shape) < 0.1, np.nan, values)


def write_tables(folder, n, p):
    """For each family, columns in a chain."""
    generator = np.random.default_rng(0)
    noise = generator.standard_normal((n, p + 1))
    real = noise[:, 1:] + 0.5 * noise[:, :-1]
    tables = {
        "gaussian": real,
        "poisson": generator.poisson(np.exp(1 + real / 2)),
        "exponential": generator.exponential(np.exp(real / 2)),
        "bernoulli": (real > 0).astype(np.int8),
        "gappy": with_gaps(np.exp(real).round()),
        "rare": generator.poisson(np.exp(real / 2 - 2.5)),
    }
    for family, table in tables.items():
        zarr.create_array(folder / f"{family}.zarr", data=table, chunks=(5000, p))


def fits(folder):
    """Each as a command, its options, the same as a library call, and the data."""
    tensors = folder / "tensors.zarr"
    for settings in (
        {},
        {"penalty": "scad"},
        {"penalty": "mcp"},
        {"loss": "pseudolikelihood"},
        {"solver": "palm"},
    ):
        options = [word for key, value in settings.items() for word in (f"--{key}", value)]
        model = SylvesterGraphicalModel(**settings)
        yield "fit sylvester", options, lambda model=model: model.fit(tensors), tensors
    search = AlphaSearch(SylvesterGraphicalModel())
    yield "fit sylvester", ["--alpha", "ebic"], lambda: search.fit(tensors), tensors
    for family in ("poisson", "exponential", "gaussian", "bernoulli"):
        model, table = SquareRootGraphicalModel(family), folder / f"{family}.zarr"
        yield "fit sqr", ["--family", family], lambda m=model, t=table: m.fit(t), table
    counts = folder / "poisson.zarr"
    concave, rows = (
        SquareRootGraphicalModel("poisson", penalty="mcp"),
        AlphaSearch(SquareRootGraphicalModel("poisson")),
    )
    yield "fit sqr", ["--penalty", "mcp"], lambda: concave.fit(counts), counts
    yield "fit sqr", ["--alpha", "ebic"], lambda: rows.fit(counts), counts
    cloudy, gappy, rare = (folder / f"{name}.zarr" for name in ("cloudy", "gappy", "rare"))
    yield "fit sylvester", [], lambda: SylvesterGraphicalModel().fit(cloudy), cloudy
    yield "fit kronecker-sum", [], lambda: KroneckerSumGraphicalModel().fit(tensors), tensors
    for table in (counts, gappy):
        yield "fit sqr", [], lambda table=table: SquareRootGraphicalModel().fit(table), table
    by_fdr = AlphaSearch(SquareRootGraphicalModel(), fdr=0.1)
    yield "fit sqr", ["--fdr", "0.1"], lambda: by_fdr.fit(counts), counts
    yield "fit grm", [], lambda: GeneralizedRootGraphicalModel().fit(rare), rare


def features(folder, n):
    """Each as a name, a library call, and the command's arguments."""
    out = ["-o", folder / "out.zarr", "--overwrite"]
    for name, options, call, data in fits(folder):
        yield (
            " ".join([name, data.stem, *options]),
            call,
            [*name.split(), data, *options, "-o", folder / "fit.zarr", "--overwrite"],
        )
    tensors, past, counts = (folder / f"{name}.zarr" for name in ("tensors", "past", "poisson"))
    saved, table = folder / "tensor model.zarr", folder / "table model.zarr"
    model = palm_dist.load(saved)
    yield "forecast", lambda: model.forecast(past).compute(), ["forecast", saved, past, *out]
    yield "sample tensors", lambda: model.sample(n), ["sample", saved, "-n", n, *out]
    yield "score tensors", lambda: model.score(tensors), ["score", saved, tensors]
    yield "sample rows", lambda: palm_dist.load(table).sample(n), ["sample", table, "-n", n, *out]
    yield "score rows", lambda: palm_dist.load(table).score(counts), ["score", table, counts]
    cloudy, gappy, mixed = (folder / f"{name}.zarr" for name in ("cloudy", "gappy", "copula model"))
    for kind, store, data in (("tensors", saved, cloudy), ("rows", mixed, gappy)):
        yield (
            f"impute {kind}",
            lambda s=store, d=data: np.asarray(palm_dist.load(s).impute(d)),
            ["impute", store, data, *out],
        )
        yield (
            f"check {kind}",
            lambda s=store, d=data: palm_dist.load(s).check(d),
            ["check", store, data],
        )
    yield "backtest", lambda: model.backtest(tensors), ["backtest", saved, tensors]


def compare(folder, size):
    warnings.simplefilter("ignore", palm_dist.SearchWarning)
    shape, n, (rows, columns) = SIZES[size]
    samples = draw(random_factors(shape), n, lazy=True).astype(np.float32)
    samples.to_zarr(folder / "tensors.zarr")
    samples[:, :-1].to_zarr(folder / "past.zarr")
    zarr.create_array(folder / "cloudy.zarr", data=with_gaps(zarr.open(folder / "tensors.zarr")[:]))
    write_tables(folder, rows, columns)
    SquareRootGraphicalModel().fit(folder / "gappy.zarr").save(folder / "copula model.zarr")
    model = SylvesterGraphicalModel().fit(folder / "tensors.zarr")
    model.save(folder / "tensor model.zarr")
    SquareRootGraphicalModel("poisson").fit(folder / "poisson.zarr").save(
        folder / "table model.zarr"
    )
    reading = timed(lambda: zarr.open(folder / "tensors.zarr")[:])[0]
    report(f"{n:,} tensors of {shape}; tables of {rows:,} × {columns}", zarr_reads_tensors=reading)

    seconds = {}
    for place in (contextlib.nullcontext(), palm_dist.local_cluster(2)):
        with place:
            for name, call, _ in features(folder, n):
                seconds.setdefault(name, []).append(timed(call, 1 + (size != "large"))[0])
    for name, _, arguments in features(folder, n):
        threads, processes = seconds[name]
        alone, with_workers = command(*arguments), command(*arguments, "--workers", 2)
        report(name, threads=threads, processes=processes, command=alone, with_workers=with_workers)
    source, copy = folder / "tensors.zarr", folder / "copy.zarr"
    library = timed(lambda: palm_dist.convert(source, copy, overwrite=True), 1)[0]
    report(
        "convert", threads=library, command=command("convert", source, "-o", copy, "--overwrite")
    )
    report(
        "save and load",
        save=timed(lambda: model.save(folder / "saved.zarr", overwrite=True))[0],
        load=timed(lambda: palm_dist.load(folder / "saved.zarr"))[0],
        edges_command=command("edges", folder / "saved.zarr"),
    )


@case
def tiny(scratch):
    compare(scratch, "tiny")


@case
def medium(scratch):
    compare(scratch, "medium")


@case
def large(scratch):
    compare(scratch, "large")


@case
def first_run(scratch):
    """With nothing compiled yet, and then again."""
    report("--help", seconds=timed(lambda: command("--help"))[0])
    tables = np.random.default_rng(0).poisson(3, (100, 8))
    np.savetxt(scratch / "counts.csv", tables, "%d", ",", header="a,b,c,d,e,f,g,h", comments="")
    for name, arguments in {
        "sylvester": ["sylvester", datasets.FOLDER / "airport_hours.zarr"],
        "sqr, exponential": [
            "sqr",
            datasets.FOLDER / "airport_delays.csv",
            "--family",
            "exponential",
        ],
        "sqr": ["sqr", datasets.FOLDER / "airport_delays.csv"],
        "sqr, Poisson": ["sqr", scratch / "counts.csv"],
    }.items():
        arguments = ["fit", *arguments, "-o", scratch / "model.zarr", "--overwrite"]
        first, later = (command(*arguments, NUMBA_CACHE_DIR=str(scratch / name)) for _ in range(2))
        report(f"fit {name}", first=first, later=later)
    for name in ("edges", "nodes"):
        report(name, seconds=command(name, scratch / "model.zarr"))
    tensors = draw(random_factors((3, 4, 5)), 50)
    report(
        "a tiny fit in the library",
        sylvester=timed(lambda: SylvesterGraphicalModel().fit(tensors), 5)[0],
        sqr=timed(lambda: SquareRootGraphicalModel("poisson").fit(tables), 5)[0],
    )
