"""Learners that fit a policy to a batch of transitions."""
