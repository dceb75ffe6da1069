"""Learners for continuing problems, which seek the best reward per step."""
