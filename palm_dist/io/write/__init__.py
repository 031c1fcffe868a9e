"""Outputs, which appear whole or not at all."""
