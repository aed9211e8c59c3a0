"""Real Slurm with munge, in namespaces of its own."""
