"""Worker processes and networks."""
