"""The accelerator's own block sizes, run on a CPU, against the schedule that never rolls back."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import uccrl_jax as uj
from tests.helpers import assert_same_bits, keys, walk
from uccrl_jax.engine import advance
from uccrl_jax.engine.schedules import lanes, walk_ahead


def lattice(**changes):
    """Two axes and five listed actions. No sum rounds, so the schedules must agree to the bit."""

    def step(key, s, push):
        moved = s + push + jax.random.randint(key, (2,), -1, 2).astype(jnp.float32)
        moved = lax.cond(moved[0] > 12, lambda s: s.at[0].set(-3.0), lambda s: s, moved)
        return jnp.clip(moved, -3, 13), (s[0] - jnp.abs(s[1] - 4)) / 4

    pushes = [[0.0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]]
    settings = {"actions": pushes, "low": -3, "high": 13, "reward_range": (-4, 4)} | changes
    return uj.make_env(reset=lambda key: jnp.zeros(2), step=step, **settings)


class LeastPlayed(uj.CellAgent):
    def backup(self, spec, stats, t, key):
        return lambda values: -stats.samples


class Impatient(LeastPlayed):
    """It plans as soon as any budget is spent, wherever it stands."""

    def due(self, spec, memory, obs, t):
        return (memory.budget <= 0).any()


CASES = {
    "doubling": lambda: (uj.UCCRL(doubling=True, cells=2, scale=0.1), lattice()),
    "a policy too large to pack": lambda: (LeastPlayed(cells=12), lattice()),
    "a rule of its own": lambda: (Impatient(cells=2), lattice()),
    "episodes": lambda: (uj.UCBVI(cells=2), lattice(horizon=8)),
    "a state that leaves its box": lambda: (LeastPlayed(cells=2), lattice(high=[13, 12])),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_rolling_back_changes_nothing(name, monkeypatch):
    agent, env = CASES[name]()
    on_card = functools.partial(lanes.roll_out, stride=lanes.ON_ACCELERATOR._replace(unroll=2))
    monkeypatch.setitem(advance.SCHEDULES, "as on a card", (on_card, lambda _, same: same))
    monkeypatch.setattr(lanes, "_step_by_step", None)
    ahead, plain = (
        jax.vmap(functools.partial(uj.run, agent, env, steps=4000, record=5, schedule=s))(keys(3))
        for s in ("as on a card", "blocks")
    )
    assert ahead.ok.all() == ("leaves" not in name)
    assert_same_bits(*map(without_planned_values, (ahead, plain)))


def without_planned_values(result):
    """Those round by the shape of the batch."""
    state = jax.tree.leaves((result.state.memory, result.state.stats))
    counts = [x for x in state if x.dtype != jnp.float32]
    return result.reward, result.episodes, result.failed_at, result.state.env_state, counts


def countdown(noise, state, action):
    return lax.while_loop(lambda s: s[0] > 1, lambda s: s - 1, state + 0.3), 0.0


def printing(noise, state, action):
    jax.debug.print("{}", state)
    return state, 0.0


@pytest.mark.parametrize("step", [countdown, printing])
def test_a_step_that_may_not_end_or_has_effects_is_not_taken_ahead(step, monkeypatch):
    monkeypatch.delattr(walk_ahead, "block")
    run = functools.partial(uj.run, uj.UCCRL(cells=2), walk(step=step), steps=9, schedule="lanes")
    assert jax.eval_shape(run, keys(1)[0]).reward.dtype == np.float32


class Committing(uj.PlanningAgent):
    """Explores until step 20, and then plays the action that it has least often just played."""

    is_fixed_between_plans = True

    def init(self, spec, key):
        return {"last": 0, "best": -1}

    def init_stats(self, spec):
        return jnp.zeros(spec.num_actions, int)

    def perceive(self, spec, memory, obs):
        return memory["last"]

    def act(self, spec, memory, obs, t, key):
        return jnp.where(memory["best"] < 0, jnp.int32(t % 4 == 0), memory["best"])

    def update(self, spec, memory, step):
        return memory | {"last": step.action}

    def absorb(self, spec, stats, steps, valid):
        return stats.at[steps.seen].add(valid.astype(int))

    def due(self, spec, memory, obs, t):
        return (memory["best"] < 0) & (t >= 20)

    def plan(self, spec, memory, stats, t, key):
        jax.debug.callback(lambda t: PLANNED_AT.add(int(t)), t)
        return memory | {"best": stats.argmin()}, stats, uj.PlanSummary()


PLANNED_AT = set()


def test_perception_follows_the_memory_and_no_plan_is_made_before_one_is_due():
    result = uj.run(Committing(), walk(), keys(1)[0], 30, record=1, schedule="lanes")
    jax.effects_barrier()
    assert (result.state.stats.tolist(), PLANNED_AT) == ([16, 14], {20})
