"""The joint, a node's law given the rest, and Gibbs sweeps."""
