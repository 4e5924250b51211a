"""The manager's decisions: messages and the time in, answers out. No I/O and no clock."""
