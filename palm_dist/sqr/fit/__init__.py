"""From a table to regressions, and from those to one model."""
