"""Products along modes, packed factors and eigenvectors; and the machine that they run on."""
