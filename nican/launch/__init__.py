"""Start a run's processes, on this machine, on listed hosts or under Slurm, and see them end."""
