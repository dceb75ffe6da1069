"""Warm starts, batches in `update`, and the window of a run's steps."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import uccrl_jax as uj
from tests.helpers import SCHEDULES, assert_same_bits, keys, member
from uccrl_jax.engine.replay import warm_start
from uccrl_jax.engine.steps import checked_data

KEY, STEPS, ROOM = jax.random.key(0), 1500, 2048
SPEC = uj.make_spec(low=[0, -1], high=1, actions=[-1.0, 1.0], discrete=[False, True])
GOOD = [[0.5, 0]] * 4, [0, 1, 1, 0], [0.5] * 4, [[0.25, 1]] * 4


class Drift(uj.Env):
    """A walk in odd units, whose reward is out of range at step `fails_at`."""

    fails_at: float = -1.0
    horizon: int | None = uj.static(default=None)

    @property
    def spec(self):
        return uj.make_spec(
            low=96, high=104, actions=[-1.0, 1.0], reward_range=(-8, 8), horizon=self.horizon
        )

    def reset(self, key):
        return jnp.array([100.0])

    def noise(self, key):
        return jax.random.uniform(key, minval=-2, maxval=2)

    def step(self, noise, state, action, t):
        moved = jnp.clip(state + self.spec.actions.value(action) + noise, 96, 104)
        return moved, jnp.where(jnp.float32(t + 1) == self.fails_at, 9.0, state[0] - 100)


class Diary(uj.PlanningAgent):
    """Writes down what it is told. It plans when t is a multiple of 700."""

    def init(self, spec, key):
        return {"told": jnp.zeros((ROOM, 6)), "planned_at": -1, "planned_on": -1}

    def init_stats(self, spec):
        return jnp.int32(0)

    def act(self, spec, memory, obs, t, key):
        return t % 3 // 2

    def update(self, spec, memory, step):
        row = step.obs[0], step.action, step.reward, step.next_obs[0], *step[5:7]
        return memory | {"told": memory["told"].at[step.t].set(jnp.stack([*map(jnp.float32, row)]))}

    def absorb(self, spec, stats, transitions, valid):
        return stats + valid.sum(dtype=jnp.int32)

    def due(self, spec, memory, obs, t):
        return (t % 700 == 0) & (memory["planned_at"] != t)

    def plan(self, spec, memory, stats, t, key):
        return memory | {"planned_at": t, "planned_on": stats}, stats, uj.PlanSummary()


class Buffered(uj.PlanningAgent):
    """Holds four actions, which each plan adds to a total."""

    def init(self, spec, key):
        return {"held": jnp.zeros(4, jnp.int32), "count": 0, "total": 0, "plans": 0}

    def update(self, spec, memory, step):
        held = memory["held"].at[memory["count"]].set(step.action)
        return memory | {"held": held, "count": memory["count"] + 1}

    def due(self, spec, memory, obs, t):
        return memory["count"] >= 4

    def plan(self, spec, memory, stats, t, key):
        return self.emptied(spec, memory) | {"plans": memory["plans"] + 1}, stats, uj.PlanSummary()

    def emptied(self, spec, memory):
        total = memory["total"] + memory["held"].sum(dtype=jnp.int32)
        return memory | {"held": 0 * memory["held"], "count": 0, "total": total}


class Flushed(Buffered):
    flush = Buffered.emptied


def as_told(steps):
    obs, actions, rewards, next_obs, *flags = map(np.asarray, steps)
    scaled = (obs[:, 0] - 96) / 8, actions, (rewards + 8) / 16, (next_obs[:, 0] - 96) / 8
    return np.stack([*scaled, *flags], axis=1).astype(np.float32)


def random_log(count, seed=0):
    rng = np.random.default_rng(seed)
    obs, next_obs = rng.uniform(96, 104, (2, count, 1))
    flags = rng.random(count) < 0.1, np.zeros(count, bool)
    log = obs, rng.integers(2, size=count), rng.uniform(-8, 8, count), next_obs, *flags
    return checked_data(log, Drift().spec)


@functools.cache
def warm_diaries(schedule):
    """Two seeds, each with a log of its own, and the second with a reward that fails."""

    def run(key, log, fails_at):
        env = Drift(fails_at)
        return uj.run(Diary(), env, key, STEPS, data=log, window=100, schedule=schedule)

    logs = jax.tree.map(lambda *xs: np.stack(xs), random_log(333), random_log(333, seed=1))
    return logs, jax.device_get(jax.vmap(run)(keys(2), logs, np.float32([-1, 1234])))


@functools.cache
def own_run(agent, horizon):
    return uj.run(agent, Drift(horizon=horizon), KEY, STEPS, window=STEPS)


class TestWarmStart:
    @pytest.mark.parametrize("schedule", SCHEDULES)
    def test_the_learner_counts_logged_steps_and_the_run_does_not(self, schedule):
        logs, results = warm_diaries(schedule)
        for seed in range(2):
            wanted = as_told(member(logs, seed))
            wanted[-1, 5] = not wanted[-1, 4]
            np.testing.assert_array_equal(results.state.memory["told"][seed, :333], wanted)
        result = member(results, 0)
        memory, told = result.state.memory, result.state.memory["told"][333 : 333 + STEPS]
        np.testing.assert_array_equal(told[:, 1], np.arange(333, 333 + STEPS) % 3 // 2)
        np.testing.assert_allclose(result.reward[-1], (16.0 * told[:, 2] - 8).sum(), atol=0.01)
        assert (result.step[-1], result.state.t, result.state.stats) == (STEPS, STEPS, STEPS + 333)
        assert (memory["planned_at"], memory["planned_on"]) == (1400, 1400)
        assert (result.episodes[0], result.episodes[-1]) == (1, 3)  # the first though not due

    def test_a_runs_own_steps_give_its_counts(self):
        agent = uj.SCCALPlus(cells=4)
        cold = own_run(agent, None)
        state = warm_start(uj.init(agent, Drift(), KEY), cold.window)
        assert_same_bits(state.stats[:4], cold.state.stats[:4])
        assert (state.t, state.clock, state.episodes) == (0, STEPS, 0)

    def test_a_runs_own_episodes_give_its_model(self):
        agent = uj.UCBVI(cells=4, form="greedy")
        cold = own_run(agent, 5)
        state = warm_start(uj.init(agent, Drift(horizon=5), KEY), cold.window)
        assert_same_bits(state.memory, cold.state.memory)
        assert state.memory.model.weight.value.sum() == STEPS - 5  # the last waits for a plan

    @pytest.mark.parametrize(("agent", "plans"), [(Buffered(), 8), (Flushed(), 0)])
    def test_a_buffer_loses_no_step(self, agent, plans):
        log = random_log(35)
        memory = warm_start(uj.init(agent, Drift().spec, KEY), log).memory
        assert (memory["total"], memory["plans"]) == (log.actions[:32].sum(), plans)
        np.testing.assert_array_equal(memory["held"], [*log.actions[32:], 0])

    def test_a_result_prints_how_many_steps_were_logged(self):
        assert "logged=333," in repr(warm_diaries("blocks")[1])

    def test_defaults_and_room_allow_for_the_log(self):
        agent, env = uj.KernelUCBVI(form="theory"), Drift(horizon=5)
        result = jax.eval_shape(lambda: uj.run(agent, env, KEY, 10, data=random_log(35)))
        assert result.state.agent.max_episodes == 9

    def test_an_empty_log_changes_nothing(self):
        state = uj.init(uj.UCCRL(cells=1), SPEC, KEY)
        assert_same_bits(warm_start(state, checked_data(([], [], [], []), SPEC)), state)
        assert_same_bits(uj.update(state, [], [], [], []), state)

    def test_takes_lists_and_pandas_columns(self):
        log = random_log(5)
        columns = {name: np.ravel(x) for name, x in log._asdict().items()}
        frame = pd.DataFrame(columns).astype({"actions": "Int64", "rewards": "Float64"})
        frame["vectors"] = list(log.next_obs.astype(float))
        frame.index += 7
        given = frame[["obs"]], frame.actions, frame.rewards, frame.vectors, frame.terminated
        assert_same_bits(checked_data(given, Drift().spec), log)
        assert_same_bits(checked_data([x.tolist() for x in columns.values()], Drift().spec), log)

    @pytest.mark.parametrize(
        ("column", "row", "message", "status"),
        [
            (0, [np.nan, 0], r"obs\[2\] is \[nan  0.\], but must be within", "BAD_STATE"),
            (1, -1, r"actions\[2\] is -1.0, .* 0 to 1, which is a place in the list", "BAD_ACTION"),
            (1, 0.5, r"actions\[2\] is 0.5", "BAD_ACTION"),
            (1, np.nan, r"actions\[2\] is nan", "BAD_ACTION"),
            (2, 1.5, r"rewards\[2\] is 1.5, but must be within 0.0 to 1.0", "BAD_REWARD"),
            (3, [0.5, 0.5], r"next_obs\[2\] .* whole on a discrete axis", "BAD_STATE"),
            (4, np.nan, r"terminated\[2\] is nan, but must be True or False", "BAD_STATE"),
        ],
    )
    def test_a_bad_row_is_refused_or_under_jit_fails(self, column, row, message, status):
        data = [np.array(x, np.float32) for x in (*GOOD, [0] * 4)]
        data[column][2:] = row
        with pytest.raises(ValueError, match=f"data's {message}"):
            checked_data(data, SPEC)
        started, updated = _learn_both_ways(uj.init(uj.UCCRL(cells=1), SPEC, KEY), data)
        assert (started.status, started.failed_at) == (uj.Status[status], 0)
        assert (updated.status, updated.failed_at, updated.t) == (uj.Status[status], 3, 4)
        assert updated.stats.visits.sum() == 2

    @pytest.mark.parametrize(
        ("data", "message"),
        [
            (GOOD[:3], "got 3 entries"),
            (pd.DataFrame(), "got DataFrame"),
            ((*GOOD[:2], [0.5] * 3, GOOD[3]), "data's rewards has 3 rows, but data's obs has 4"),
            ((*GOOD, [True]), "data's terminated has 1 rows"),
            (([0.5] * 4, *GOOD[1:]), r"data's obs must have shape \[N, 2\], got \[4\]"),
            ((*GOOD[:2], [0, 0, None, 0], GOOD[3]), r"rewards\[2\] must be numeric, got None"),
            ((GOOD[0], [0, "up", 0, 0], *GOOD[2:]), r"actions\[1\] must be numeric, got 'up'"),
            ((np.broadcast_to(0.5, (10**9, 2)), *GOOD[1:]), "1,000,000,000 steps needs at least"),
        ],
    )
    def test_refuses(self, data, message):
        with pytest.raises((ValueError, TypeError), match=message):
            checked_data(data, SPEC)

    def test_refuses_part_of_an_episode_and_too_long_a_run(self):
        with pytest.raises(ValueError, match="data has 7 steps, which cuts an episode"):
            uj.run(uj.UCBVI(), Drift(horizon=5), KEY, 10, data=random_log(7))
        with pytest.raises(ValueError, match="steps, with the 7 in data,"):
            uj.run(uj.UCCRL(), Drift(), KEY, 2**31 - 7, data=random_log(7))
        with pytest.raises(ValueError, match="steps, with the 1,833 already taken,"):
            uj.resume(member(warm_diaries("blocks")[1], 0).state, Drift(), 2**31 - 1833)


@jax.jit
def _learn_both_ways(state, data):
    updated = uj.update(state, *data[:4], terminated=data[4])
    return warm_start(state, checked_data(data, SPEC)), updated


@pytest.mark.parametrize(("agent", "horizon"), [(uj.UCCRL(cells=4), None), (Diary(), 30)])
def test_a_batch_in_update_is_its_steps_one_at_a_time(agent, horizon):
    def update(state, steps):
        return uj.update(state, *steps[:4], terminated=steps.terminated)

    log, first = random_log(STEPS), uj.init(agent, Drift(horizon=horizon), KEY)
    one_by_one, _ = jax.lax.scan(lambda state, step: (update(state, step), None), first, log)
    batched = update(update(first, member(log, slice(707))), member(log, slice(707, None)))
    assert_same_bits(batched, one_by_one)
    assert batched.t == STEPS


class TestWindow:
    @pytest.mark.parametrize("schedule", SCHEDULES)
    def test_the_last_steps_end_with_the_one_that_failed(self, schedule):
        results = warm_diaries(schedule)[1]
        told = results.state.memory["told"][:, 333:]
        whole, failed = (member(results.window, seed) for seed in range(2))
        np.testing.assert_array_equal(as_told(whole), told[0, STEPS - 100 : STEPS])
        np.testing.assert_array_equal(as_told(failed)[:-1], told[1, 1134:1233])
        assert (results.failed_at[1], failed.rewards[-1]) == (1234, 9)

    def test_asking_changes_no_result(self):
        agent = uj.SCCALPlus(cells=4)
        plain = uj.run(agent, Drift(), KEY, STEPS)
        assert plain.window is None
        assert_same_bits(own_run(agent, None)._replace(window=None), plain)

    def test_episodes_are_marked_and_start_afresh(self):
        steps = jax.device_get(own_run(uj.UCBVI(cells=4, form="greedy"), 5).window)
        obs, next_obs = steps.obs.reshape(-1, 5), steps.next_obs.reshape(-1, 5)
        np.testing.assert_array_equal(steps.truncated, np.arange(STEPS) % 5 == 4)
        np.testing.assert_array_equal(obs[:, 1:], next_obs[:, :-1])
        np.testing.assert_array_equal(steps.rewards, steps.obs[:, 0] - 100)
        assert (obs[:, 0] == 100).all()

    def test_a_resumed_run_counts_from_the_start_and_leaves_other_steps_blank(self):
        state = member(warm_diaries("blocks")[1], 0).state
        resume = jax.jit(lambda state: uj.resume(state, Drift(), 10, window=(1498, 1513)))
        result = jax.device_get(resume(state))
        told = result.state.memory["told"][1833:1843]
        np.testing.assert_array_equal(as_told(result.window)[2:12], told)
        blank = member(result.window, np.r_[:2, 12:15])
        assert np.isnan(blank.obs).all()
        assert (blank.actions == -1).all()
        with pytest.raises(
            ValueError, match=r"\(1498, 1513\), but this run goes from 1500 to 1510"
        ):
            uj.resume(state, Drift(), 10, window=(1498, 1513))

    @pytest.mark.parametrize(
        ("window", "message"),
        [
            (0, "window, unless it is a pair"),
            (True, "window, unless it is a pair"),
            ((10, 10), "window's stop must be a whole number from 11"),
            ((3, 10), "window has 3, which cuts an episode"),
            (10**9, "a window of 1,000,000,000 steps needs at least 16.8 GiB"),
        ],
    )
    def test_refuses(self, window, message):
        with pytest.raises(ValueError, match=message):
            uj.run(uj.Uniform(), Drift(horizon=5), KEY, 10**9, window=window)
