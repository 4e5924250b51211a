"""What a program holds on each rank, and how its tasks are run."""
