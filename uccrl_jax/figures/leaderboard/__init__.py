"""Every learner on every benchmark that it suits, with defaults and tuned."""
