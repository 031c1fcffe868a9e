"""Statistics that all the models share."""
