"""The `Problem` with dense factors, and each model's data term in it."""
