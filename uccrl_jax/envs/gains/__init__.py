"""Working out the optimal gain of an environment that gives its model."""
