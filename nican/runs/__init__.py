"""A run: its job file, its folder, its trace and its result."""
