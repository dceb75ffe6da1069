import contextlib
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import uccrl_jax as uj

SCHEDULES = ["blocks", "lanes"]
DATA = Path(__file__).parent / "data"


def reference(name):
    return json.loads((DATA / f"{name}.json").read_text())


def riverswim():
    data = reference("riverswim6")
    return uj.envs.Tabular(data["P"], data["R"])


def keys(count):
    return jax.vmap(jax.random.key)(np.arange(count, dtype=np.uint32))


def member(batch, index):
    return jax.tree.map(lambda x: x[index], batch)


def assert_same_bits(a, b):
    for (path, x), y in zip(jax.tree.leaves_with_path(a), jax.tree.leaves(b), strict=True):
        np.testing.assert_array_equal(x, y, err_msg=jax.tree_util.keystr(path), strict=True)


@contextlib.contextmanager
def compilations():
    """Yields a list that gets an entry for each program that XLA compiles."""
    seen = []

    def listen(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def _start(key):
    return jnp.array([0.5])


def _walk(noise, state, action):
    moved = jnp.clip(state + jnp.where(action == 1, 0.1, -0.1) + 0.1 * noise, 0, 1)
    return moved, 0.7 * state[0] + jnp.where(action == 0, 0.13, 0.0)


def walk(**changes):
    """A clipped random walk that declares nothing, with rewards that are not 0 or 1."""
    settings = {"reset": _start, "step": _walk, "noise": jax.random.normal}
    return uj.make_env(**settings | {"num_actions": 2, "low": 0, "high": 1} | changes)
