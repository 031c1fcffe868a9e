"""Things to look at: plots, the explorer, reports, summaries and the live dashboard."""
