"""The phases of a run, and the one part of FMO that talks to a session."""
