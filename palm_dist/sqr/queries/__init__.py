"""What a fitted table model answers, through the `Distribution` of its kind."""
