"""Forecasts along one mode, their spread, and their errors."""
