"""Real data that ship with the package: departure delays at 30 US airports, January to June 2001.

U.S. Bureau of Transportation Statistics on-time records and FAA airport locations, as packaged in
vega-datasets 3.3.1; U.S. government data. Early flights count as zero delay.
"""

from pathlib import Path

import pandas as pd
import xarray as xr

FOLDER = Path(__file__).parent


def airport_hours() -> xr.DataArray:
    """log(1 + mean delay in minutes): 181 days × 7 two-hour slots × 30 airports."""
    store = xr.open_zarr(FOLDER / "airport_hours.zarr", chunks=None, consolidated=False)
    delays: xr.DataArray = store["log_delay"].load()
    return delays


def airport_delays() -> pd.DataFrame:
    """Mean delay in minutes, by airport of origin: 181 days × 30 airports."""
    return pd.read_csv(FOLDER / "airport_delays.csv", index_col="date", parse_dates=True)


def airports() -> pd.DataFrame:
    """City, state, latitude and longitude, by airport code."""
    return pd.read_csv(FOLDER / "airports.csv", index_col="iata")
