"""Guesses about text files and workbooks only: the separator, the header and stray rows."""
