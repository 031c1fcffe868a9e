"""Choosing α for either model."""
