"""Fields with gaps and mixed units: their graphs, their forecasts, and the intervals' coverage."""

import numpy as np
import xarray as xr
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.battery.fields import (
    SPOILERS,
    in_any_units,
    smooth_field,
    with_clouds,
    with_land,
    with_scattered_gaps,
)
from benchmarks.battery.tensors import NULLS, REAL_NULLS, known, random_factors
from benchmarks.harness import case, real_data, report, timed
from palm_dist import SylvesterGraphicalModel, datasets, windows
from tests.oracles.sylvester import matthews

SHAPE, SAMPLES = (12, 16, 16), 200
TRAINING_HOURS, WINDOW = 576, 8


def fit(X, **settings):
    return SylvesterGraphicalModel(**settings).fit(X)


def rms(errors):
    return float(np.sqrt(np.nanmean(np.square(errors, dtype=float))))


def era5():
    return xr.open_zarr(real_data("era5_uk.zarr"), consolidated=False)["t2m"].load()


def pairs(model):
    return set(model.edges()[["mode", "source", "target"]].itertuples(index=False))


@case
def gaps(scratch, seeds=5):
    spoilers = {
        "20% at random": with_scattered_gaps,
        "30% land, in small islands": lambda X, seed: with_land(X, seed, 1),
        "30% land, which may cover whole slices": with_land,
    }
    for name, spoil in spoilers.items():
        figures = []
        for seed in range(seeds):
            X, factors = known(random_factors(SHAPE, seed), SAMPLES, seed)
            gappy = spoil(X, seed)
            whole_seconds, whole = timed(lambda X=X: fit(X), 2)
            seconds, model = timed(lambda X=gappy: fit(X), 1)
            filled = fit(np.nan_to_num(gappy))  # the true mean is 0
            scores = [matthews(m.psi_, factors) for m in (model, whole, filled)]
            on_seen = matthews(*(seen_together(f, gappy) for f in (model.psi_, factors)))
            figures.append([*scores, on_seen, seconds / whole_seconds])
        names = ("MCC", "complete", "mean_filled", "on_pairs_ever_seen", "times_the_complete_fit")
        report(name, **dict(zip(names, np.mean(figures, axis=0).tolist(), strict=True)))


def seen_together(factors, X):
    """`factors` without the pairs whose two slices are nowhere observed together."""
    seen = np.isfinite(X).any(axis=0)
    rows = (np.moveaxis(seen, k, 0).reshape(size, -1) for k, size in enumerate(seen.shape))
    return [factor * (row @ row.T) for factor, row in zip(factors, rows, strict=True)]


@case
def clouds(scratch):
    hours = era5()
    cloudy = with_clouds(hours, 0)
    values = cloudy.stack(x=["lat", "lon"]).to_pandas()
    between = values.interpolate(limit_direction="both").to_numpy().reshape(hours.shape)
    whole, model = (fit(windows(X, WINDOW, 4)) for X in (hours, cloudy))
    interpolated = fit(windows(hours.copy(data=between), WINDOW, 4))
    overlaps = [
        len(pairs(m) & pairs(whole)) / len(pairs(m) | pairs(whole)) for m in (model, interpolated)
    ]
    report("ERA5, 20% cloud: edges", Jaccard=overlaps[0], interpolated=overlaps[1])
    hidden = np.isnan(cloudy.values)
    filled, spread = model.impute(cloudy[-100:], return_std=True)
    errors = [(guess - hours.values)[hidden] for guess in (model.impute(cloudy).values, between)]
    inside = (abs(filled - hours) <= 1.645 * spread).values[hidden[-100:]]
    report(
        "ERA5, 20% cloud: impute, in kelvins",
        RMSE=rms(errors[0]),
        interpolated=rms(errors[1]),
        coverage=float(inside.mean()),
    )


@case
def units(scratch, seeds=5):
    spoilers = {f"one slice × {factor:g}": one_slice(factor) for factor in (1e-4, 0.3, 2, 30, 1e4)}
    spoilers["every slice of a mode, 10⁻⁴ to 10⁴"] = in_any_units
    data = [known(random_factors(SHAPE, seed), SAMPLES, seed) for seed in range(seeds)]
    plain = [fit(X) for X, _ in data]
    scores = [
        matthews(model.psi_, factors) for model, (_, factors) in zip(plain, data, strict=True)
    ]
    changed = sum((np.concatenate(model.scales_) != 1).any() for model in plain)
    report("as drawn", MCC=float(np.mean(scores)), rescaled=f"{changed}/{seeds}")
    for name, spoil in spoilers.items():
        found = [matthews(fit(spoil(X, s)).psi_, factors) for s, (X, factors) in enumerate(data)]
        report(
            name, MCC=float(np.mean(found)), worst_loss=float(np.max(np.subtract(scores, found)))
        )


@case
def units_in_real_data(scratch):
    hours = era5()[:, ::2, ::2]
    plain = pairs(fit(hours))
    for factor in (0.3, 3, 8):
        X = hours * np.where(np.arange(hours.shape[1]) == 3, factor, 1)[:, np.newaxis]
        auto, never = (fit(X, rescale=rescale) for rescale in ("auto", False))
        overlaps = [len(pairs(m) & plain) / len(pairs(m) | plain) for m in (auto, never)]
        report(
            f"ERA5, one latitude × {factor:g}",
            scale=float(auto.scales_[0][3]),
            Jaccard=overlaps[0],
            not_rescaled=overlaps[1],
        )


def one_slice(factor):
    return lambda X, seed: X * np.where(np.arange(SHAPE[0]) == seed, factor, 1)[:, None, None]


@case
def nulls(scratch, seeds=2):
    for name, draw in (NULLS | REAL_NULLS).items():
        counts = {
            kind: float(np.mean([len(fit(spoil(draw(s), s)).edges()) for s in range(seeds)]))
            for kind, spoil in SPOILERS.items()
        }
        report(name, **counts)


@case
def era5_forecast(scratch):
    hours = era5()
    test = hours[TRAINING_HOURS - WINDOW + 1 :]
    table = fit(windows(hours[:TRAINING_HOURS], WINDOW)).backtest(test)
    series = hours.values.reshape(len(hours), -1).astype(float)
    training = series[:TRAINING_HOURS]
    by_hour = np.tile(training.reshape(-1, 24, series.shape[1]).mean(axis=0), (31, 1))
    plain, hourly = (autoregression(series - mean) for mean in (training.mean(axis=0), by_hour))
    for lead in (1, 3, 6):
        row = table.loc[lead]
        report(
            f"lead {lead}, in kelvins",
            RMSE=row["rmse"],
            pixel_AR=plain[lead - 1],
            pixel_AR_on_hourly_means=hourly[lead - 1],
            persistence=row["persistence_rmse"],
            coverage=row["coverage"],
        )


def autoregression(anomalies, leads=6):
    """The errors by lead of each pixel's own least-squares autoregression, rolled forward."""
    lags = WINDOW - 1
    runs = sliding_window_view(anomalies[:TRAINING_HOURS], WINDOW, axis=0).swapaxes(0, 1)
    past, last = runs[..., :lags], runs[..., lags:]
    weights = np.linalg.solve(past.mT @ past, past.mT @ last)[..., 0]
    truth = sliding_window_view(anomalies[TRAINING_HOURS - lags :], lags + leads, axis=0)
    rolled = truth.copy()
    for lead in range(leads):
        rolled[..., lags + lead] = np.sum(rolled[..., lead : lags + lead] * weights, axis=-1)
    return [rms((rolled - truth)[..., lags + lead]) for lead in range(leads)]


@case
def nyc_weather(scratch):
    weather = xr.load_dataset(real_data("nyc_weather.nc"))
    model = fit(windows(weather.isel(time=slice(7000)), WINDOW))
    table = model.backtest(weather.isel(time=slice(7000, None)), steps=1).loc[1]
    for name, row in table.iterrows():
        ratio = row["rmse"] / row["persistence_rmse"]
        report(f"the next hour's {name}", of_persistence=ratio, coverage=row["coverage"])


@case
def ostia(scratch):
    sea = xr.load_dataset(real_data("ostia.nc"))["surface_temperature"]
    model = fit(windows(sea[:42], 4))
    forecast, row = model.forecast(windows(sea[39:], 3)), model.backtest(sea[39:], steps=1).loc[1]
    report(
        "the next month, in kelvins",
        RMSE=row["rmse"],
        persistence=row["persistence_rmse"],
        coverage=row["coverage"],
        NaN_exactly_on_land=bool((forecast.isnull() == sea.isnull().all("time")).all()),
    )
    splits = [(sea[:n], sea[n - 3 : n + 12]) for n in (30, 36, 42)]
    splits += [(sea[n:], sea[n - 12 : n + 3]) for n in (12, 18)]
    covered = [fit(windows(a, 4)).backtest(b, steps=1)["coverage"].item() for a, b in splits]
    report("five held-out years", coverage=float(np.mean(covered)), least=min(covered))


@case
def airports(scratch):
    slots = datasets.airport_hours().values.reshape(-1, 30)
    row = fit(windows(slots[:980], WINDOW)).backtest(slots[973:], steps=1).loc[1]
    report(
        "the next two hours' log delay",
        RMSE=row["rmse"],
        persistence=row["persistence_rmse"],
        coverage=row["coverage"],
    )


@case
def smooth(scratch):
    series = smooth_field(0, (800, 24, 24))
    table = fit(windows(series[:400], WINDOW)).backtest(series[400:])
    report("a smooth Gaussian field", **{f"lead_{k}": table["coverage"][k] for k in (1, 3, 6)})
