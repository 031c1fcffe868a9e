"""The penalty's level, and paths of fits."""
