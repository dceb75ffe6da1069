"""The `uccrl` command."""

from uccrl_jax.core.imports import without_collecting

with without_collecting():
    from uccrl_jax.cli.commands import main

__all__ = ["main"]
