"""The loops that drive every learner."""
