"""What the tensor models ask of the samples, as passes."""
