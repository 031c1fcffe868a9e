"""A fitted graph apart from its model: its edges, its nodes, and its exports."""
