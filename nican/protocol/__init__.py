"""Versioned messages and their encoding. No sockets."""
