"""The `uccrl` command."""

from uccrl_jax.cli.commands import main

__all__ = ["main"]
