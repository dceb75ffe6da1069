"""Numbers that pin each revision of the learners and benchmarks.

`python -m tests.revisions` records those of new revisions and cases. It never changes old ones.
"""

import json

import jax
import jax.numpy as jnp
import numpy as np

import uccrl_jax as uj
from tests.helpers import DATA, keys, reference, riverswim, walk
from uccrl_jax import agents, envs
from uccrl_jax.envs.actions import FiniteActions

SMALL = {"cells": 6, "max_representatives": 24, "max_samples": 512, "scale": 0.3}
VARIANTS = {
    "uccrl": [{"confidence": "certified"}, {"confidence": "paper"}, {"confidence": "bernstein"}],
    "uccrl-kd": [{"confidence": "certified"}, {"confidence": "paper"}, {"bandwidth": "cv"}],
    "kernel-ucrl": [{"smoothing": True, "bonus": "hoeffding"}],
    "kernel-ucbvi": [{"form": "greedy", "as_published": True}, {"form": "theory"}, {"growth": 2}],
    "ucbvi": [{"form": "greedy", "as_published": True}],
    "ada-mb": [{"form": "full", "as_published": True}],
}
VARIANTS["uccrl"] += [{"doubling": True, "cells": 4}, {"confidence": "ucrl3"}, {"confidence": "kl"}]


def small(kind, **settings):
    """A stock learner that is quick to run."""
    given = SMALL | {"policy": lambda obs: obs[0] < 0.6}
    return kind(
        **{key: x for key, x in given.items() if key in kind.__dataclass_fields__} | settings
    )


def learner_numbers(agent):
    """A run's curves, and the size of everything in its learner's memory."""
    if agent.is_episodic:
        env, steps = walk(horizon=5), 300
    else:
        env, steps = walk(smoothness=(1, 1, 0.7, 2, 3)), 3000
    result = uj.run(agent, env, jax.random.key(0), steps, record=4)
    memory = jax.tree.leaves_with_path((result.state.live, result.state.stats))
    tables = [x for path, x in memory if x.dtype == np.float32 and "lost" not in str(path)]
    size = sum(np.abs(x[np.isfinite(x)]).sum() for x in map(np.float64, tables))
    return [*result.reward.tolist(), *result.episodes.tolist(), float(size)]


def environment_numbers(env):
    """Its constants, and the moments of three steps from the start."""

    def steps(key, action):
        state = env.reset(key)
        for t in range(3):
            state, reward = env.step(env.noise(jax.random.fold_in(key, t)), state, action, t)
        mean = env.mean_reward(state, action, 10**6)
        return jnp.append(env.observe(state), jnp.stack([reward, reward if mean is None else mean]))

    spec = env.spec
    if isinstance(spec.actions, FiniteActions):
        actions = np.int32(np.arange(64) % spec.num_actions)
    else:
        actions = np.float32(np.linspace(spec.actions.box.low, spec.actions.box.high, 64))
    seen = np.float64(jax.jit(jax.vmap(steps))(keys(64), actions))
    return [*map(float, [env.optimal_gain, *jax.tree.leaves(spec)]), *seen.mean(0), *seen.std(0)]


def cases():
    """By name, a learner or an environment."""
    found = {name: kind() for name, kind in envs.BY_NAME.items()} | {"tabular": riverswim()}
    for name, kind in agents.BY_NAME.items():
        for variant in [{}, *VARIANTS.get(name, [])]:
            found[" ".join([name, *map(str, variant.values())])] = small(kind, **variant)
    return found


def numbers(thing):
    return environment_numbers(thing) if isinstance(thing, envs.Env) else learner_numbers(thing)


if __name__ == "__main__":
    pinned = reference("revisions")
    for name, thing in cases().items():
        if str(thing.revision) not in pinned.setdefault(name, {}):
            pinned[name][str(thing.revision)] = numbers(thing)
    lines = (f"{json.dumps(name)}: {json.dumps(x)}" for name, x in pinned.items())
    (DATA / "revisions.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
