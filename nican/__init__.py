"""NICAN's middleware: messages, transport, the manager, the launcher and the command line."""

from importlib.metadata import version

__version__ = version("nican")
