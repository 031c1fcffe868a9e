"""The normal law of a tensor, by eigenvectors or, with a very long mode, by polynomials."""
