"""What each task costs in time and memory, and where finished tasks are stored."""
