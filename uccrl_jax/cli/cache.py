"""Keeping compiled programs between commands."""

import os
import re
from pathlib import Path

import jax

_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '([\w.-]+)'")


def enable() -> None:
    """Turn on JAX's persistent cache, unless the user has given it a folder already."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(_folder()))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def repair(warning: str) -> bool:
    """If JAX's warning is of a damaged entry in our folder, remove it, and return True.

    JAX compiles the program again, but never writes over an entry. It names only the function,
    so all of that function's entries go.
    """
    is_ours = jax.config.values["jax_compilation_cache_dir"] == str(_folder())
    if not (is_ours and (found := _UNREADABLE.match(warning))):
        return False
    try:
        for entry in _folder().glob(f"{found[1]}-*"):
            entry.unlink(missing_ok=True)
    except OSError:
        return False
    return True


def _folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "uccrl-jax"
