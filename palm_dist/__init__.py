"""Learn which variables depend on which, in tensors, counts and skewed positive data."""

import lazy_loader

__version__ = "0.3.0"

# Names load on first use, so that `palm-dist --help` does not wait for dask and numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
