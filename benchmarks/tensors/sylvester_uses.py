"""What a fitted Sylvester model is used for: forecasts, physics, and choosing α."""

import warnings

import numpy as np

from benchmarks.harness import case, real_data, report, timed
from benchmarks.tensors.sylvester import draw, random_factors
from palm_dist import (
    AlphaSearch,
    SearchWarning,
    SylvesterGraphicalModel,
    diffusion_factor,
    fit_convection_diffusion,
    simulate_convection_diffusion,
    simulate_solar_movies,
    windows,
)


def rms(errors):
    return float(np.sqrt(np.mean(np.square(errors, dtype=float))))


@case
def solar_forecast(scratch):
    movies = simulate_solar_movies(50, random_state=0)
    model, test = SylvesterGraphicalModel().fit(movies[:40]), movies[40:]
    seconds, forecast = timed(lambda: model.forecast(test[:, :-1]))
    report(
        "simulated movies, 13×100×100×7",
        RMSE=rms(forecast - test[:, -1]),
        persistence=rms(test[:, -2] - test[:, -1]),
        seconds_per_sample=seconds / len(test),
    )


@case
def physics(scratch):
    stencils = [diffusion_factor(32)] * 2
    for penalty in ("mcp", "l1"):
        model = SylvesterGraphicalModel(penalty=penalty).fit(draw(stencils, 500))
        worst = max(np.abs(factor.diagonal(1) + 1).max() for factor in model.psi_)
        report(f"stencil, N = 500, {penalty}", worst_error=worst, edges=f"{len(model.edges())}/62")
    movie = simulate_convection_diffusion(200, (64, 64), 0.3, 0.5, random_state=0)
    seconds, found = timed(lambda: fit_convection_diffusion(movie))
    errors = {"theta_error": found.theta / 0.3 - 1, "epsilon_error": found.epsilon / 0.5 - 1}
    report("200 noisy frames of 64×64", **errors, seconds=seconds)


@case
def search(scratch):
    warnings.simplefilter("ignore", SearchWarning)
    cube = draw(random_factors((32, 32, 32)), 1000)
    era5 = windows(real_data("era5_uk.zarr"), 8, 4)
    for name, X, alphas in (
        ("32×32×32, N = 1,000", cube, np.geomspace(0.6, 0.002, 20)),
        ("32×32×32, N = 20", cube[:20], np.geomspace(0.6, 0.016, 20)),
        ("ERA5", era5, np.geomspace(3.7, 0.01, 20)),
        ("EEG", real_data("eeg.zarr"), np.geomspace(3.0, 0.03, 20)),
    ):
        # Asking for a number of edges traces the path alone; the extended BIC adds its refits.
        for criterion, options in (("path", {"n_edges": 100}), ("with EBIC", {})):
            search = AlphaSearch(SylvesterGraphicalModel(rescale=False), alphas=alphas, **options)
            seconds, _ = timed(lambda search=search, X=X: search.fit(X), 2)
            smallest = search.best_estimator_.alpha_ / search.best_alpha_ * alphas[-1]
            single, _ = timed(
                lambda a=smallest, X=X: SylvesterGraphicalModel(a, rescale=False).fit(X), 2
            )
            figures = {"seconds": seconds, "single_fits": seconds / single}
            report(f"{name}, {criterion}", **figures, passes=search.n_passes_)
