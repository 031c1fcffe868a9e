"""The data and the questions behind stored/format-2.zip, whose answers release 0.3.0 gave."""

import math

import numpy as np
import pandas as pd
import xarray as xr

from palm_dist import (
    AlphaSearch,
    GeneralizedRootGraphicalModel,
    SquareRootGraphicalModel,
    SylvesterGraphicalModel,
    windows,
)

STEPS = np.arange(400)
# A checkpoint knows its data to the last bit, in which NumPy's own functions differ by processor.
exp, cos = np.vectorize(math.exp), np.vectorize(math.cos)


def chain(seed, shape):
    x = np.random.RandomState(seed).standard_normal(shape)  # whose stream is frozen
    x[..., 1:] += 0.6 * x[..., :-1]
    return x


def wave(period, columns):
    return cos(2 * np.pi * STEPS[:, None] / period + np.arange(columns))


DOSE = exp(chain(9, (400, 1))[:, 0] / 2)
HOURLY = xr.DataArray(
    chain(0, (400, 4)) + 2 * wave(24, 4) + STEPS[:, None] / 100 + DOSE[:, None],
    {"time": pd.date_range("2001", periods=400, freq="h"), "dose": ("time", DOSE)},
    ["time", "site"],
)
UNDATED = chain(1, (400, 3, 4)) + 2 * wave(17.3, 4)[:, None]
GAPPY = np.where(chain(2, (400, 3, 4)) > 1.8, np.nan, chain(3, (400, 3, 4))) * [1, 50, 1, 1]
_LOGS = 0.3 * (chain(4, (400, 9)) + wave(7, 9) + 3 * chain(5, (400, 1))) + STEPS[:, None] / 200
COUNTS = pd.DataFrame(
    np.random.RandomState(6).poisson(np.exp(1 + _LOGS + 2 * np.log(DOSE[:, None]) ** 2 / 3)),
    pd.date_range("2001", periods=400, freq="D"),
)
TIDAL = chain(7, (400, 6)) + 2 * wave(12.42, 6) + wave(5, 6)
FEW_COUNTS = np.random.RandomState(8).poisson(np.exp(chain(8, (400, 5)) / 2))

# The estimator, its data, and their covariates.
CASES = {
    "windows": (SylvesterGraphicalModel(), windows(HOURLY, 3), "dose"),
    "undated": (SylvesterGraphicalModel(), UNDATED, None),
    "gappy": (SylvesterGraphicalModel(), GAPPY, None),
    "tensor-search": (AlphaSearch(SylvesterGraphicalModel(), n_edges=3), UNDATED, None),
    "counts": (SquareRootGraphicalModel("poisson", depth=True), COUNTS, DOSE),
    "copula": (SquareRootGraphicalModel("copula", depth=True), COUNTS, DOSE),
    "rhythm": (SquareRootGraphicalModel("gaussian"), TIDAL, None),
    "cycle-left-in": (SquareRootGraphicalModel("gaussian", 0.1), TIDAL, None),
    "table-search": (AlphaSearch(SquareRootGraphicalModel(), n_edges=5), TIDAL, None),
    "order-3": (GeneralizedRootGraphicalModel(), FEW_COUNTS, None),
}
CHECKPOINTS = ["windows", "undated", "gappy", "counts", "copula", "rhythm", "order-3"]


def answers(name, model):
    _, X, covariates = CASES[name]
    found = {"edges": model.edges()[["weight", "strength", "stderr", "q_value"]]}
    if isinstance(model, SylvesterGraphicalModel):
        found["score"], found["sample"] = model.score_samples(X)[:9], model.sample(5, 0)
        if name == "windows":
            found["forecast"] = model.forecast(
                windows(HOURLY[:9], 2), steps=2, future_covariates=np.ones(2)
            )
        else:
            found["impute"] = model.impute(np.where(X > 2, np.nan, X)[7:60])
    else:
        given = {} if covariates is None else {"covariates": covariates[7:60]}
        found["pseudo_score"] = model.pseudo_score(X[7:60], **given)
        found["conditional"] = model.conditional(X[7:60], 1, **given).mean()
        if name not in ("counts", "order-3"):  # chains follow the last digit
            found["score"] = model.score_samples(X[7:60], **given)
            found["sample"] = model.sample(5, 0)
    return {key: np.asarray(value, float) for key, value in found.items()}
