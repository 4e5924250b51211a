"""The `nican` command. Each module holds one command, and imports what it needs when run."""
