"""The task graphs that run the node solver: on a Gram matrix, by blocks of nodes, or by passes."""
