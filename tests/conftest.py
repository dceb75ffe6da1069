import gc
import os
import threading

import jax
import matplotlib.pyplot as plt
import pytest
from hypothesis import settings

if (worker := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
    # One core each, or the workers' thread pools fight.
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {cores[int(worker[2:]) % len(cores)]})
# Splitting a program among threads changes no result, and on one core only takes time.
flags = ["--xla_cpu_parallel_codegen_split_count=1"] if worker else []
if level := os.environ.pop("UCCRL_OPT_LEVEL", ""):
    flags.append(f"--xla_backend_optimization_level={level}")
    flags.append("--xla_llvm_disable_expensive_passes=true")
    if jax.__version_info__ < (0, 11):
        flags.append("--xla_cpu_use_fusion_emitters=false")
os.environ["XLA_FLAGS"] = " ".join([os.environ.get("XLA_FLAGS", ""), *flags]).strip()
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")
# JAX's caches grow to millions of objects, and searching them took a tenth of the tests' time.
gc.set_threshold(100_000, 10, 10)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def with_room(function):
    """`function` under a frame so large that all the calls below it fit in the same block.

    CPython keeps frames in blocks of 16 KiB, which it maps and unmaps whenever a call crosses the
    end of one. Tracing is deep, and that cost it ten thousand page faults a second.
    """

    def call(*args):
        return function(*args)

    call.__code__ = call.__code__.replace(co_stacksize=2**17)
    return call


threading.Thread.run = with_room(threading.Thread.run)  # a sweep's workers trace too


def pytest_itemcollected(item):
    item.runtest = with_room(item.runtest)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture
def standard_promotion():
    """JAX's defaults, which other libraries' code relies on."""
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """Scripts in place of Slurm's commands, which only note their arguments."""
    (tmp_path / "bin").mkdir()
    for name in ("sbatch", "srun", "scontrol"):
        script = tmp_path / "bin" / name
        script.write_text('#!/bin/sh\necho "$@" >> "$0.log"\necho Submitted batch job 7\n')
        script.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)


@pytest.fixture
def quick_collections():
    """Keep `gc.collect` from searching all that the earlier tests have left."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    """Compile no program twice, and keep the command line's cache out of the user's home."""
    folder = tmp_path_factory.mktemp("cache")
    os.environ["XDG_CACHE_HOME"] = str(folder)
    shared = folder.parents[1] if worker else folder  # the workers' common folder, new in each run
    jax.config.update("jax_compilation_cache_dir", str(shared / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
