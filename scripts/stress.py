"""Kill, shard and scale up real sweeps: `.venv/bin/python scripts/stress.py`, about 35 minutes.

It prints the manual's figures on sweeps, and stops at any result that differs.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import xarray as xr

import uccrl_jax as uj
from uccrl_jax.sweeps.store import storage

RUN = [str(Path(sys.executable).with_name("uccrl")), "run", "--agent", "uccrl"]


def command(out: Path, seeds: int, steps: int, *more: str) -> list[str]:
    return [*RUN, "--out", str(out), "--seeds", str(seeds), "--steps", str(steps), *more]


def run(words: list[str], **variables: str) -> tuple[float, float]:
    """Returns the seconds taken, and the peak memory in GB."""
    began = time.perf_counter()
    process = subprocess.Popen(words, env=os.environ | variables, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, words
    return time.perf_counter() - began, usage.ru_maxrss / 1e6


def saved(out: Path) -> dict[int, int]:
    """The steps on disk, by seed."""
    parts = (p for name in ("checkpoints", "parts") for _, p in storage.read_parts(out / name))
    return {int(seed): part.about["t"] for part in parts for seed in part.seeds}


def kills(root: Path, times: int = 20, seeds: int = 7, steps: int = 300_000_000) -> None:
    run(command(root / "whole", seeds, steps))
    out, rng, lost = root / "killed", random.Random(0), []
    for _ in range(times):
        before = saved(out)
        process = subprocess.Popen(command(out, seeds, steps), stdout=subprocess.DEVNULL)
        written = {path: path.stat().st_mtime for path in out.glob("*/*.npz")}
        # Time it from the first save, or most kills would fall in the imports.
        while all(written.get(path) == _modified(path) for path in out.glob("*/*.npz")):
            time.sleep(0.01)
        time.sleep(rng.uniform(0, 1))
        assert process.poll() is None, "it finished too soon: raise steps"
        process.kill()
        now = time.time()
        process.wait()
        lost += [
            now - path.stat().st_mtime
            for path in out.glob("checkpoints/*.npz")
            if written.get(path) != _modified(path)
        ]
        assert all(saved(out)[seed] >= t for seed, t in before.items())
    run(command(out, seeds, steps))
    xr.testing.assert_equal(uj.load(out), uj.load(root / "whole"))
    print(f"Killed {times} times: equal. Checkpoints were at most {max(lost):.1f} s old.")


def _modified(path: Path) -> float | None:
    try:
        return path.stat().st_mtime
    except FileNotFoundError:
        return None


def devices(root: Path, seeds: int = 13, steps: int = 10**6) -> None:
    for count in (1, 2, 8):
        run(command(root / f"on {count}", seeds, steps), JAX_NUM_CPU_DEVICES=str(count))
        xr.testing.assert_equal(uj.load(root / f"on {count}"), uj.load(root / "on 1"))
    for index in range(3):
        run(command(root / "shards", seeds, steps, "--shard", f"{index}/3"))
    xr.testing.assert_equal(uj.merge(root / "shards"), uj.load(root / "on 1"))
    print("1, 2 and 8 devices, and 3 shards: equal.")


def scale(root: Path) -> None:
    for seeds in (10_000, 100_000):
        seconds, memory = run(command(root / str(seeds), seeds, 10**4))
        print(f"{seeds:,} seeds of 10^4 steps: {seconds:.0f} s, {memory:.2f} GB at most.")


def programs(root: Path, points: int = 200) -> None:
    """Each point compiles a program of its own, and Linux has room for some 120 at a time."""

    def make(pay: float) -> uj.Env:
        return uj.make_env(
            reset=lambda key: [0.5], step=lambda z, s, a: (s, pay), num_actions=2, low=0, high=1
        )

    def progress(done: int, total: int) -> None:
        maps.append(Path("/proc/self/maps").read_bytes().count(b"\n"))

    maps, pays = [], np.linspace(0, 1, points).tolist()
    data = uj.sweep(uj.UCCRL(), make, 1, 100, grid={"env.pay": pays}, record=1, progress=progress)
    np.testing.assert_allclose(data.reward.values.ravel() / 100, pays, rtol=1e-6)
    print(f"{points} programs: right, with at most {max(maps):,} memory maps.")


CHECKS = {"kills": kills, "devices": devices, "scale": scale, "programs": programs}

if __name__ == "__main__":
    for check in sys.argv[1:] or CHECKS:
        with tempfile.TemporaryDirectory() as scratch:
            CHECKS[check](Path(scratch))
