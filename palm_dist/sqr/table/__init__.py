"""The rows of a table as tasks receive them, checked and summarised."""
