"""Plots. matplotlib is optional, so it is imported only when something is drawn."""
