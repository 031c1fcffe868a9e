"""The frames and series of other libraries, as those of pandas."""

import os
from typing import Any

import numpy as np
import pandas as pd
from dask.base import is_dask_collection

from palm_dist.io.formats import import_extra


def as_pandas(data: Any) -> Any:
    """A table or column of polars, Arrow, dask and their like, in memory; anything else as is."""
    if data is None or isinstance(data, str | os.PathLike | np.ndarray | pd.DataFrame | pd.Series):
        return data
    if is_dask_collection(data) and hasattr(type(data), "index"):  # narwhals has no dask Series
        return data.compute()
    import narwhals as nw

    frame = nw.from_native(data, pass_through=True, allow_series=True)
    if frame is data:
        return data
    import_extra("pyarrow")
    return (frame.collect() if isinstance(frame, nw.LazyFrame) else frame).to_pandas()
