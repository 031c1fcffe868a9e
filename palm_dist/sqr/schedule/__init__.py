"""The two task graphs that run the node solver: by blocks of nodes, or by passes over rows."""
