"""Each release raises it: sweeps take other code under the same version for an edit."""

__version__ = "0.2.0"
