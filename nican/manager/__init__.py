"""The manager's process: the loop around the core, and what it keeps on disk."""
