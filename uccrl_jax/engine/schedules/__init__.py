"""The two orders in which a batch of runs takes its steps."""
