import jax
import pytest


@pytest.fixture
def cache_for_subprocesses(monkeypatch):
    """They inherit the tests' optimisation level in XLA_FLAGS, and so can share their programs."""
    for name in ("jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs"):
        monkeypatch.setenv(name.upper(), str(jax.config.values[name]))
