"""Learners for control tasks, which understand endings."""
