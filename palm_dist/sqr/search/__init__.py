"""What `AlphaSearch` asks of a table: fits along a path of α, and their held-out loss."""
