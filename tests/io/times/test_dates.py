import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from palm_dist import InputError
from palm_dist.io.times.dates import local_days, read_dates
from palm_dist.nuisance.covariates import Covariate

DAYS = pd.date_range("2001-01-30", periods=5)
HOURS = pd.date_range("2001-01-30 22:00", periods=20, freq="h")
MONTHS = pd.date_range("2000-01-01", periods=40, freq="MS")
SPRING = pd.date_range("2021-03-13", periods=72, freq="h", tz="America/Chicago")


@pytest.mark.parametrize(
    ("dates", "form"),
    [
        *((DAYS, form) for form in ("%Y%m%d", "%Y/%m/%d", "%d.%m.%Y", "%m/%d/%y", "%d-%b-%y")),
        *((DAYS, form) for form in ("%B %d, %Y", "%d%b%Y", "%Y-%m-%d")),
        *((HOURS, form) for form in ("%Y%m%d%H", "%m/%d/%Y %I:%M %p", "%Y-%m-%dT%H:%M:%S")),
        *((MONTHS, form) for form in ("%m/%d/%Y", "%d/%m/%Y", "%Y-%m", "%Y%m", "%b %Y", "%YM%m")),
        (DAYS, "%Y-%m-%d/2002-01-01"),
        (MONTHS.delete([4, 5]), "%m/%d/%Y"),
    ],
)
def test_dates_are_read_as_they_are_spelled(dates, form):
    assert_array_equal(read_dates(dates.strftime(form)), dates)


@pytest.mark.parametrize(
    "values",
    [
        DAYS.date,
        DAYS.to_period(),
        pd.Series(DAYS.date, dtype="date32[pyarrow]"),
        pd.Series(DAYS, dtype="timestamp[ms][pyarrow]"),
        pd.Categorical(DAYS),
        DAYS.strftime("%Y%m%d").astype(int),
        DAYS.strftime("%Y%m%d").astype(float),
        xr.date_range("2001-01-30", periods=5, use_cftime=True),
    ],
)
def test_dates_of_any_type_count_the_same_days(values):
    assert_array_equal(local_days(values), 11_352 + np.arange(5))


@pytest.mark.parametrize(
    "values",
    [np.array(["2300-01-01"]), ["1 Jan 2300"], np.array(["2300"], "M8[s]"), [pd.Period("2300Q1")]],
)
def test_years_go_on_after_2262(values):
    assert local_days(values) == [120_530]


@pytest.mark.parametrize(
    "values",
    [[1998, 1999], ["2001.5"], ["1001-2"], ["Marker 2001"], [20010131, 20010132], [True], [None]],
)
def test_other_values_are_no_dates(values):
    assert read_dates(values) is None


def test_missing_dates_stay_missing():
    assert_array_equal(read_dates(["30/01/2001", None]), np.array(["2001-01-30", "NaT"], "M8[s]"))
    assert local_days(["30/01/2001", None]) is None


@pytest.mark.parametrize("values", [SPRING, SPRING.to_numpy(), SPRING.astype(str)])
def test_days_follow_the_local_clock(values):
    assert_allclose(local_days(values) % 1 * 24, SPRING.hour, atol=1e-6)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["01/02/2001", "05/03/2001", "04/07/2001"], "01/02/2001 is 2001-02-01 or 2001-01-02"),
        (MONTHS[:12].strftime("%m/%d/%Y"), "day or the month first.*year first"),
        (["2001-01-01 06:00Z", "2001-01-01 07:00"], "mix times that have a zone"),
    ],
)
def test_dates_in_doubt_are_named(values, message):
    with pytest.raises(InputError, match=f"'seen'.*{message}"):
        read_dates(values, "seen")
    with pytest.warns(UserWarning, match=message):
        assert local_days(values) is None


def test_covariates_of_any_date_type_get_their_calendar_s_cycles():
    days = pd.date_range("2001-01-01", periods=400)
    wanted = Covariate.of("day", pd.Series(days))
    assert {7.0, 365.2425} <= set(wanted.periods)
    arrow = pd.array(days.date, "date32[pyarrow]")
    for values in (days.date, days.to_period(), arrow, days.strftime("%m/%d/%Y")):
        assert Covariate.of("day", pd.Series(values)) == wanted
    other = xr.date_range("2401-01-01", periods=400, calendar="360_day")
    assert 360.0 in Covariate.of("day", pd.Series(other)).periods
