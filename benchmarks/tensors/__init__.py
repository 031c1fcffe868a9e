"""The tensor models."""
