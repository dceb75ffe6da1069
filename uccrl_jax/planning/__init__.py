"""Planners, on plain arrays."""
