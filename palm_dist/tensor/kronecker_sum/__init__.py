"""The model whose precision is the Kronecker sum itself."""
