"""How large a correlation chance can give each pair, measured on the table."""
