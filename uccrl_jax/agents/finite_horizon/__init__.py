"""Learners for episodes of H steps."""
