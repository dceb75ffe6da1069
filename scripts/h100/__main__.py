"""Compile for an H100, with no card: `.venv/bin/python -m scripts.h100 [OPTIONS] [WORDS...]`.

It prints a row for each case whose name has all the words, and fails if one is over its limits.
To estimate speeds it counts the trips of loops on the CPU, with 64 lanes or with `--lanes N`.
At 0 it skips that. `--check` does so too, and takes a few cases only.
It needs Linux, and installs JAX's CUDA plugin (230 MB) into runs/.
"""

import argparse
import importlib.metadata
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from scripts.h100 import cases
from scripts.manual import heading, row

HEADER = [
    "Work",
    "Launches a step",
    "Bytes a step and seed",
    "Memory a seed, MB",
    "Most that a kernel in a loop writes, MB a seed",
    "Loops of unknown length",
    "Compilation, s",
    "Estimated seed-steps a second",
]


def install_plugin() -> Path:
    """Apart from the project's packages, or JAX would look for a card at every start."""
    version = importlib.metadata.version("jaxlib")
    folder = Path(__file__).parents[2] / "runs" / "h100" / version
    if not (folder / "ready").exists():
        plugin = [f"jax-cuda13-{part}=={version}" for part in ("plugin", "pjrt")]
        compiler = ["nvidia-cuda-nvcc==13.0.*", "nvidia-nvvm==13.0.*"]
        pip = [sys.executable, "-m", "pip", "install", "-q", "--disable-pip-version-check"]
        subprocess.check_call(
            [*pip, "--no-deps", "--upgrade", "--target", folder, *plugin, *compiler]
        )
        (folder / "ready").touch()
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--lanes", type=int, default=64)
    options = parser.parse_args()
    names = cases.CHECKED if options.check else cases.CASES
    names = [name for name in names if all(word in name for word in options.words)]
    if not names:
        parser.error("no case has those words. There are:\n  " + "\n  ".join(cases.CASES))

    sys.path.append(str(install_plugin()))  # the workers inherit it
    os.environ.update(JAX_PLATFORMS="cpu", TF_CPP_MIN_LOG_LEVEL="2")
    heading(*HEADER)
    excesses = []
    workers, spawn = min(len(os.sched_getaffinity(0)), 4), multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(workers, spawn, max_tasks_per_child=1) as pool:
        rows = pool.map(cases.measure, names, [0 if options.check else options.lanes] * len(names))
        for name, found in zip(names, rows, strict=True):
            row(name, *found.cells())
            excesses += [f"{name}: {excess}" for excess in cases.CASES[name].excesses(found)]
    sys.exit("\n".join(excesses) or None)


if __name__ == "__main__":
    main()
