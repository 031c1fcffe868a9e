"""`palm-dist fit`, for each kind of data."""
