import dask.array as da
import numpy as np
import pytest

from palm_dist import (
    InputError,
    SylvesterGraphicalModel,
    fit_convection_diffusion,
    simulate_convection_diffusion,
    simulate_solar_movies,
)


def test_a_step_solves_the_sylvester_equation():
    def factor(n, theta=0.3, epsilon=0.8, dt=0.5, h=0.7):
        up, down = np.eye(n, k=1), np.eye(n, k=-1)
        second, first = up + down - 2 * np.eye(n), up - down
        return np.eye(n) / 2 - dt * (theta * second / h**2 + epsilon * first / (2 * h))

    before = np.random.default_rng(0).standard_normal((4, 6))
    (after,) = simulate_convection_diffusion(
        1, (4, 6), 0.3, 0.8, noise=0, dt=0.5, spacing=0.7, initial=before
    )
    np.testing.assert_allclose(factor(4) @ after + after @ factor(6).T, before, atol=1e-12)


@pytest.mark.parametrize(
    ("shape", "theta", "epsilon"),
    [((40, 50), 0.3, 0.5), ((40, 40), 0.1, -0.9), ((2000,), 1.0, 0.6), ((12, 12, 12), 0.2, 0.4)],
)
def test_a_noisy_movie_gives_back_its_physics(shape, theta, epsilon):
    grid = {"dt": 0.5, "spacing": 0.7}
    movie = simulate_convection_diffusion(
        300, shape, theta, epsilon, noise=2, random_state=0, **grid
    )
    found = fit_convection_diffusion(da.from_array(movie, chunks=70), **grid)
    assert found == pytest.approx((theta, epsilon, 2), rel=0.02)


def test_a_clean_movie_gives_back_its_physics_exactly():
    initial = np.random.default_rng(0).standard_normal((9, 9))
    movie = simulate_convection_diffusion(5, (9, 9), 0.2, 0.3, noise=0, initial=initial)
    assert fit_convection_diffusion(movie)[:2] == pytest.approx((0.2, 0.3), rel=1e-5)


def test_movies_that_say_nothing_are_refused():
    with pytest.raises(InputError, match="does not change"):
        fit_convection_diffusion(np.ones((5, 4, 4)))
    with pytest.raises(InputError, match="NaN"):
        fit_convection_diffusion(np.full((5, 4, 4), np.nan))


def test_forecasts_of_simulated_solar_movies_beat_persistence():
    movies = simulate_solar_movies(40, size=20, channels=3, random_state=0)
    model, test = SylvesterGraphicalModel().fit(movies[:30]), movies[30:]
    error = np.std(model.forecast(test[:, :-1]) - test[:, -1])
    assert error < np.std(test[:, -2] - test[:, -1])
