"""Modes too long for dense factors: working sets, and polynomials in place of eigenvectors."""
