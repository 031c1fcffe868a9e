"""Fields as they come: with gaps, with empty slices, and in several units."""
