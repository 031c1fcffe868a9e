"""Dates, their zones, and the order and the step of a series."""
