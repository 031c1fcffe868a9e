"""Products along modes, packed factors and eigenvectors."""
