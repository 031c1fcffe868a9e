"""Models with one graph per mode of a tensor."""
