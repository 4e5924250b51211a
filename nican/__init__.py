"""NICAN's middleware: messages, transport, the manager, the launcher and the command line."""

__version__ = "0.1.0"
