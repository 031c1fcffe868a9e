"""Guesses about tables that people typed or saved: the header, the columns' roles, stray rows."""
