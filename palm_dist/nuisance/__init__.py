"""What is taken out of the data before a graph is fitted, for tables and tensors alike."""
