"""Where the work runs: local processes, SLURM, or a scheduler to join."""
