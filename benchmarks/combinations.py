"""Seeded combinations of models, data and queries, through the public names only.

A step may give a finite result, or raise one of the package's own errors. Anything else is a fault.

    python -m benchmarks.combinations 17        # one seed, with each fault's traceback
    python -m benchmarks.combinations 0 500     # the seeds from 0 up to 500
"""

import sys
import tempfile
import threading
import traceback
import warnings
from pathlib import Path
from typing import NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
import scipy.sparse as sp
import xarray as xr
from sklearn.exceptions import ConvergenceWarning

import palm_dist
from benchmarks.harness import case, report

ANNEALING_UPDATES, SLOW_SECONDS = 2e5, 60
FAMILIES = ("auto", "copula", "poisson", "exponential", "gaussian", "bernoulli")
TENSOR_MODELS = {
    "sylvester": palm_dist.SylvesterGraphicalModel,
    "kronecker-sum": palm_dist.KroneckerSumGraphicalModel,
}
MODELS = (*FAMILIES, "grm", *TENSOR_MODELS, *TENSOR_MODELS)
SEARCHES = ({}, {"criterion": "cv", "cv": 2}, {"n_edges": 2}, {"fdr": 0.1})
SEARCHES += ({"criterion": "stars", "n_subsamples": 3},)
MARGINS = {
    "gaussian": lambda z, rng: z,
    "poisson": lambda z, rng: rng.poisson(np.exp(0.5 + z / 2)).astype(float),
    "exponential": lambda z, rng: rng.exponential(np.exp(z / 2)),
    "bernoulli": lambda z, rng: (z > 0).astype(float),
}
# Each makes the last column, or the last slice of a mode, from itself and the first.
ODD_COLUMNS = {
    "constant": lambda x, first: np.ones_like(x),
    "zero": lambda x, first: np.zeros_like(x),
    "duplicated": lambda x, first: first,
    "large": lambda x, first: x * 1e9,
    "huge": lambda x, first: x * 1e300,
    "small": lambda x, first: x * 1e-9,
    "tiny": lambda x, first: x * 1e-300,
    "offset": lambda x, first: x + 1e9,
    "rare": lambda x, first: _but_one(np.zeros_like(x), 1.0),
    "one gap": lambda x, first: _but_one(x, np.nan),
    "constant with a gap": lambda x, first: _but_one(np.ones_like(x), np.nan),
    "one value": lambda x, first: _but_one(np.full_like(x, np.nan), 1.0),
    "empty": lambda x, first: np.full_like(x, np.nan),
}
COVARIATES = {
    "number": lambda n, rng: rng.standard_normal(n),
    "group": lambda n, rng: np.array(["a", "b", "c"])[np.arange(n) % 3],
    "constant": lambda n, rng: np.ones(n),
    "date": lambda n, rng: pd.date_range("2020-01-01", periods=n).to_numpy(),
}


class Combination(NamedTuple):
    model: str
    settings: dict
    search: dict | None
    margin: str
    shape: tuple[int, ...]
    unit: float
    odd: str | None
    gaps: float
    container: str
    is_dated: bool
    window: int | None
    covariate: str | None
    is_held_out: bool


class Fault(NamedTuple):
    step: str
    error: Exception

    def __str__(self):
        frames = traceback.extract_tb(self.error.__traceback__)
        ours = [f for f in frames if "palm_dist" in Path(f.filename).parts] or frames
        place = f"{'/'.join(Path(ours[-1].filename).parts[-2:])}:{ours[-1].lineno}"
        return f"{self.step}: {type(self.error).__name__} at {place}: {self.error}"[:200]


def combination(seed):
    rng = np.random.default_rng([seed, 0])

    def one_of(*options):
        return options[rng.integers(len(options))]

    def sometimes(chance, *options, otherwise=None):
        return one_of(*options) if rng.random() < chance else otherwise

    model, window = one_of(*MODELS), None
    settings = sometimes(0.3, {"alpha": 0.1}, {"penalty": "mcp"}, otherwise={})
    if model in TENSOR_MODELS:
        margin, takes_gaps = sometimes(0.3, *MARGINS, otherwise="gaussian"), True
        shape = (one_of(1, 2, 4, 12, 30, 60), *(one_of(1, 2, 3, 5) for _ in range(one_of(1, 2, 2))))
        window = sometimes(0.25, 2, 3)
        settings |= sometimes(0.3, {"cycles": [7]}, {"cycles": ["trend"]}, otherwise={})
        settings |= sometimes(0.3, {"rescale": True}, {"center": False}, otherwise={})
        container = one_of("array", "float32", "xarray", "dask", "zarr")
    else:
        margin = model if model in MARGINS else one_of(*MARGINS)
        if model == "grm":
            margin = one_of("poisson", "exponential")
            settings |= {"family": margin}
        takes_gaps, shape = model in ("auto", "copula"), (one_of(2, 5, 30, 200), one_of(1, 2, 4, 9))
        container = one_of("array", "float32", "frame", "sparse", "dask", "csv", "zarr")
    if model in TENSOR_MODELS:
        own = [{"loss": "pseudolikelihood"}, {"solver": "palm"}] * (model == "sylvester")
        settings |= sometimes(0.3, {"cycles": False}, {"alpha": 0.0}, *own, otherwise={})
    else:
        own = [{"order": 4}] if model == "grm" else [{"standardize": False}, {"refit": False}]
        settings |= sometimes(0.3, {"depth": True}, {"alpha": 0.0}, *own, otherwise={})
    return Combination(
        model,
        settings,
        search=sometimes(0.2, *SEARCHES),
        margin=margin,
        shape=shape,
        unit=sometimes(0.1, 1e300, 1e30, 1e-30, 1e-300, otherwise=1.0),
        odd=sometimes(0.6, *ODD_COLUMNS),
        gaps=sometimes(0.4 if takes_gaps else 0.03, 0.05, 0.4, otherwise=0.0),
        container=container,
        is_dated=one_of(False, True),
        window=window,
        covariate=sometimes(0.3, *COVARIATES),
        is_held_out=one_of(False, True),
    )


def faults(seed, folder):
    """What went wrong in the seed's fit and queries; and whether the fit was made, or refused."""
    chosen, rng, found = combination(seed), np.random.default_rng([seed, 1]), []
    values = _values(chosen, rng)
    given = {}
    if chosen.covariate:
        given["covariates"] = pd.DataFrame({"c": COVARIATES[chosen.covariate](len(values), rng)})

    def attempt(step, action):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            for ours in (UserWarning, ConvergenceWarning, palm_dist.RunawayWarning):
                warnings.simplefilter("ignore", ours)
            try:
                _require_finite(result := action())
            except (palm_dist.InputError, palm_dist.ResourceError):
                return None
            except Exception as error:
                found.append(Fault(step, error))
                return None
        return result

    def held(part, name):
        return _contained(part, chosen, folder / f"{seed}-{name}")

    def samples():
        return palm_dist.windows(data, chosen.window) if chosen.window else data

    data, estimator = held(values, "data"), _estimator(chosen)
    search = None
    if chosen.search is not None:
        search = palm_dist.AlphaSearch(estimator, alphas=4, **chosen.search)
    if (fitted := attempt("fit", lambda: (search or estimator).fit(samples(), **given))) is None:
        return found, False
    model = fitted.best_estimator_ if search else fitted
    # What the fit never saw, such as land, is NaN in every answer.
    unseen = np.isnan(model.mean_) if chosen.model in TENSOR_MODELS else np.isnan(values).all(0)

    if chosen.is_held_out:
        data = held(values := _values(chosen, rng), "later")

    def seen(answer):
        array = np.asarray(answer.toarray() if sp.issparse(answer) else answer)
        return np.where(unseen.any(axis=0) if array.ndim == unseen.ndim else unseen, 0.0, array)

    def score():
        if chosen.model not in TENSOR_MODELS:  # by default, an overfitted joint anneals for long
            model.log_partition(max_updates=ANNEALING_UPDATES)
        return fitted.score(samples(), **given)

    def reloaded():
        fitted.save(folder / f"{seed}-model")
        return palm_dist.load(folder / f"{seed}-model").edges()

    def forecast():
        past = data if chosen.window else held(values[:, :-1], "past")
        answers = model.forecast(past, return_std=True, **given)
        return [np.where(unseen[-1], 0.0, np.asarray(answer)) for answer in answers]

    groups = np.arange(len(values)) % 2
    queries = {
        "edges": lambda: _bounded(fitted.edges()),
        "nodes": fitted.nodes,
        "score": score,
        "sample": lambda: seen(model.sample(3, random_state=0)),
        "impute": lambda: seen(model.impute(data, **given)),
        "check": lambda: model.check(samples(), **given),
        "compare": lambda: palm_dist.compare(estimator, samples(), groups, fdr=1, **given),
        "save and load": reloaded,
        "report": lambda: palm_dist.write_report(fitted, folder / f"{seed}.html"),
    }
    if chosen.model in TENSOR_MODELS:
        queries["backtest"] = lambda: model.backtest(data, **given)
        if chosen.window or values.shape[1] > 1:
            queries["forecast"] = forecast
    else:
        queries["pseudo-score"] = lambda: model.pseudo_score(data, **given)
        queries["conditional"] = lambda: np.where(
            unseen[0], 0.0, model.conditional(data, 0, **given).mean()
        )
    for step, query in queries.items():
        attempt(step, query)
    return found, True


def _estimator(chosen):
    if chosen.model in TENSOR_MODELS:
        return TENSOR_MODELS[chosen.model](max_passes=200, **chosen.settings)
    if chosen.model == "grm":
        return palm_dist.GeneralizedRootGraphicalModel(**chosen.settings)
    return palm_dist.SquareRootGraphicalModel(chosen.model, **chosen.settings)


def _values(chosen, rng):
    """Neighbours along the last axis depend on each other."""
    z = rng.standard_normal(chosen.shape)
    z[..., 1:] += 0.6 * z[..., :-1]
    values = MARGINS[chosen.margin](z, rng)
    with np.errstate(over="ignore"):  # infinity is one more bad input
        if chosen.odd:
            slices = np.moveaxis(values, rng.integers(1, values.ndim), 0)
            slices[-1] = ODD_COLUMNS[chosen.odd](slices[-1], slices[0])
        values[rng.random(values.shape) < chosen.gaps] = np.nan
        return (values * chosen.unit).astype("f4" if chosen.container == "float32" else "f8")


def _but_one(x, value):
    x = x.copy()
    x.flat[x.size // 2] = value
    return x


def _contained(values, chosen, path):
    dims = ["time", "row", "column"][: values.ndim]
    dates = {"time": pd.date_range("2020-01-01", periods=len(values))} if chosen.is_dated else {}
    labelled = xr.DataArray(values, dates, dims, name="x")
    match chosen.container:
        case "xarray":
            return labelled
        case "frame":
            return labelled.to_pandas().add_prefix("v")
        case "csv":
            labelled.to_pandas().add_prefix("v").to_csv(f"{path}.csv", index=chosen.is_dated)
            return f"{path}.csv"
        case "zarr":
            labelled.to_zarr(f"{path}.zarr", zarr_format=2)
            return f"{path}.zarr"
        case "sparse":
            return sp.csr_array(values)
        case "dask":
            return da.from_array(values, chunks=(16, *values.shape[1:]))
    return values


def _bounded(edges):
    if (abs(edges["strength"]) > 1).any():
        raise ArithmeticError(f"a strength of {abs(edges['strength']).max()}")
    return edges


def _require_finite(result):
    if isinstance(result, pd.DataFrame):
        for name, column in result.select_dtypes("number").items():
            if not np.isfinite(column).all():
                raise ArithmeticError(f"{name} is not finite")
        result = result.attrs.get("p_value", 0.0)
    if isinstance(result, float | np.ndarray | list) and not np.isfinite(result).all():
        raise ArithmeticError("the result is not finite")


def survey(seeds, folder):
    failed = fitted = 0
    for seed in seeds:
        alarm = threading.Timer(SLOW_SECONDS, report, [f"seed {seed} is still running"])
        alarm.start()
        try:
            found, was_fitted = faults(seed, folder)
        finally:
            alarm.cancel()
        failed, fitted = failed + bool(found), fitted + was_fitted
        for fault in found:
            print(f"  seed {seed}, {fault}", flush=True)
            if len(seeds) == 1:
                traceback.print_exception(fault.error)
    report(f"seeds {seeds[0]} to {seeds[-1]}", fitted=fitted, with_a_fault=failed)


@case
def thousand(folder):
    survey(range(1000), folder)


@case
def on_a_cluster(folder):
    with palm_dist.local_cluster(2):
        survey(range(1000, 1200), folder)


if __name__ == "__main__":
    first, *stop = map(int, sys.argv[1:])
    if not stop:
        print(combination(first))
    with tempfile.TemporaryDirectory() as scratch:
        survey(range(first, stop[0] if stop else first + 1), Path(scratch))
