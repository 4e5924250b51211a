"""Plumbing that all five packages share."""
