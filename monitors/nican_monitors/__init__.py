"""A node's monitor: probes of what this user may use there, and the loop that reports it."""
