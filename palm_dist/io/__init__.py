"""Data sources, saved models and checkpoints."""
