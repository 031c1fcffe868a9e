"""What the graphical models have in common, and what they offer to a search."""
