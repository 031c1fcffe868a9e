"""The table as the regressions see it: standardised, dense or sparse."""
