"""The `[commands]` job: one command over a list of files or values, packed onto the nodes."""
