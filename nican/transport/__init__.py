"""The ZeroMQ sockets between the manager and its peers."""
