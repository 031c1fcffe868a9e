"""From stored samples to the complete, evenly scaled ones that a fit takes, and back."""
