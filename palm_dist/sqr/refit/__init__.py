"""The joint, refitted by likelihood on the edges that the regressions chose."""
