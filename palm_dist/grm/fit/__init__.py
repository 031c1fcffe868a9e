"""From the pairwise fit to the sets that matter, their weights, and one sound joint."""
