"""What long work reports as it goes."""
