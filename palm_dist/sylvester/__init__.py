"""The Sylvester graphical model for tensors."""
