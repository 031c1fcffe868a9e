"""The joint distribution of a Square Root model, and how it is sampled and normalised."""
