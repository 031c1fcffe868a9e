"""What all views share, and the summary with which an estimator shows itself."""
