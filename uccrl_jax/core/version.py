"""Raise the version for each release: sweeps treat other code under one version as an edit."""

__version__ = "0.2.0"
