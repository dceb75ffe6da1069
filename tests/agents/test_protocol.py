"""Users' learners, written with public names only."""

import dataclasses
import itertools
import re
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import uccrl_jax as uj
from tests.helpers import SCHEDULES, assert_same_bits, compilations, keys, walk
from uccrl_jax.cli import main
from uccrl_jax.engine import conformance
from uccrl_jax.sweeps.sweep import prepare

KEY, STEPS = jax.random.key(0), 40
PAGE = (Path(__file__).parents[2] / "docs/how-to/own-learner.md").read_text(encoding="utf-8")
IMPORTS = "import jax\nimport jax.numpy as jnp\nimport uccrl_jax as uj\n"
Q_LEARNING, COUNT_BONUS = (
    re.search(rf"(class {name}\(.*?)```", PAGE, re.DOTALL)[1]
    for name in ("QLearning", "CountBonus")
)
EXPERIMENT = """
seeds = 8
steps = 2e4
out = "runs/mine"
agent = ["mine:QLearning", "mine:CountBonus"]

[grid]
agent.epsilon = [0.05, 0.2]
agent.weight = [0.3, 1]
agent.cells = [4, 16]
"""


def defined(code, name):
    exec(IMPORTS + code, names := {"__name__": "notebook"})
    return names[name]


class Logger(uj.Agent):
    """Plays at random, and keeps all that it is given."""

    def init(self, spec, key):
        obs, no = jnp.zeros((STEPS, spec.dim)), jnp.zeros(STEPS, bool)
        actions = jax.vmap(spec.actions.sample)(jax.random.split(key, STEPS))
        return uj.Transition(obs, actions, obs[:, 0], obs, jnp.zeros(STEPS, int), no, no, obs)

    def act(self, spec, memory, obs, t, key):
        return spec.actions.sample(key)

    def update(self, spec, memory, step):
        return jax.tree.map(lambda log, x: log.at[step.t].set(x), memory, step)


class Constant(uj.Agent):
    action: int = 0

    def init(self, spec, key):
        return {"total": 0}

    def act(self, spec, memory, obs, t, key):
        return self.action

    def update(self, spec, memory, step):
        memory["total"] += step.reward
        return memory


class ExploreThenCommit(uj.PlanningAgent):
    """Tries each action in turn, and every 10 steps picks the one that has paid most."""

    is_fixed_between_plans = True

    def init(self, spec, key):
        return {"best": 0, "planned_at": -1}

    def init_stats(self, spec):
        return jnp.zeros(spec.num_actions, int)

    def due(self, spec, memory, obs, t):
        return (t % 10 == 0) & (memory["planned_at"] != t)

    def plan(self, spec, memory, stats, t, key):
        return {"best": stats.argmax(), "planned_at": t}, stats, uj.PlanSummary()

    def act(self, spec, memory, obs, t, key):
        return jnp.where(t < 10, t % spec.num_actions, memory["best"])

    def absorb(self, spec, stats, steps, valid):
        return stats.at[steps.action].add(jnp.where(valid, 100 * steps.reward, 0).astype(int))


def ladder(**changes):
    """A state in odd units that goes up by the action's value, and wraps around."""
    settings = {"actions": [1.0, 3.0], "low": -4, "high": 4, "reward_range": (-10, 30)} | changes
    return uj.make_env(
        reset=lambda key: jnp.array([-4.0]),
        step=lambda key, s, a: ((s + 4 + a) % 9 - 4, s[0] + jnp.sum(a)),
        **settings,
    )


@pytest.mark.slow
def test_with_a_horizon_episodes_are_counted_and_not_plans():
    result = uj.run(ExploreThenCommit(), ladder(horizon=8), KEY, STEPS)
    assert result.episodes.tolist() == [1, 2, 3, 4, 5]
    assert result.state.episodes == 5


@pytest.mark.parametrize("schedule", [*SCHEDULES, "step by step"])
@pytest.mark.slow
def test_what_a_learner_is_given(schedule):
    env = ladder(horizon=8)
    if schedule in SCHEDULES:
        state = (result := uj.run(Logger(), env, KEY, STEPS, schedule=schedule)).state
        assert result.episodes.tolist() == [1, 2, 3, 4, 5]
    else:
        state = uj.init(Logger(), env, KEY)
        for t in range(STEPS):
            obs = obs if t % 8 else env.reset(KEY)  # noqa: F821
            action, state = uj.act(state, obs)
            following, reward = env.step(KEY, obs, action)
            state, obs = uj.update(state, obs, action, reward, following), following

    log, x = jax.device_get(state.memory), -4
    assert set(log.action) == {0, 1}
    for t, action in enumerate(log.action):
        x, push = x if t % 8 else -4, [1, 3][action]
        expected = (x + 4) / 8, (x + push + 10) / 40, (x + 4 + push) % 9 / 8
        np.testing.assert_allclose([*log.obs[t], log.reward[t], *log.next_obs[t]], expected, 1e-6)
        x = (x + 4 + push) % 9 - 4
    np.testing.assert_array_equal([log.t, log.truncated], [range(STEPS), log.t % 8 == 7])
    np.testing.assert_array_equal(log.seen, log.obs)
    assert (log.terminated.any(), state.episodes, state.spec.zero_reward) == (False, 5, 0.25)


@pytest.mark.slow
def test_endings_reach_the_learner_from_both_adapters():
    gymnasium = pytest.importorskip("gymnasium")
    box = {"low": [-3, -4, -0.3, -4], "high": [3, 4, 0.3, 4], "reward_range": (0, 1)}
    limits = {"terminated": 500, "truncated": 5}  # a pole does not fall in five steps

    def check(result, ending):
        log = result.state.memory
        other = log.truncated if ending == "terminated" else log.terminated
        assert getattr(log, ending).any()
        assert not other.any()
        if ending == "truncated":
            np.testing.assert_array_equal(log.truncated, log.t % 5 == 4)

    for ending, limit in limits.items():
        pole = gymnasium.make("CartPole-v1", max_episode_steps=limit)
        check(uj.run_gymnasium(Logger(), pole, 0, STEPS, **box), ending)
    env, params = pytest.importorskip("gymnax").make("CartPole-v1")
    for ending, limit in limits.items():
        with jax.numpy_dtype_promotion("standard"):
            pole = uj.envs.from_gymnax(env, params.replace(max_steps_in_episode=limit), **box)
            check(uj.run(Logger(), pole, KEY, STEPS), ending)


@pytest.mark.slow
def test_a_box_of_actions():
    env = ladder(actions=None, action_low=[1], action_high=[3], high=5)
    log = uj.run(Logger(), env, KEY, STEPS).state.memory
    assert log.action.shape == (STEPS, 1)
    assert 1 <= log.action.min() < 1.5 < 2.5 < log.action.max() <= 3
    np.testing.assert_allclose(
        40 * log.reward - 10, (9 * log.obs - 4 + log.action)[:, 0], atol=1e-5
    )
    assert uj.evaluate(lambda obs: 3.0, env, KEY, 30) == 2  # it visits -4, -1 and 2
    with pytest.raises(ValueError, match="not one of the problem's"):
        uj.evaluate(lambda obs: 3.5, env, KEY, 30)
    with pytest.raises(ValueError, match="needs a finite number of actions"):
        _ = env.spec.num_actions


def test_the_manuals_learners_are_short_and_public():
    assert len((IMPORTS + Q_LEARNING).splitlines()) < 25
    assert len((IMPORTS + COUNT_BONUS).splitlines()) < 15
    assert set(re.findall(r"uj\.(\w+)", Q_LEARNING + COUNT_BONUS)) <= set(uj.__all__)


@pytest.mark.slow
def test_the_manuals_q_learning_is_q_learning():
    class Logged(defined(Q_LEARNING, "QLearning")):
        def init(self, spec, key):
            return super().init(spec, key), Logger().init(spec, key)

        def act(self, spec, memory, obs, t, key):
            return super().act(spec, memory[0], obs, t, key)

        def update(self, spec, memory, step):
            return super().update(spec, memory[0], step), Logger().update(spec, memory[1], step)

    found, log = uj.run(Logged(epsilon=0.5, cells=4), walk(), KEY, STEPS).state.memory
    q, cell = np.zeros((4, 2)), lambda x: max(0, int(np.ceil(4 * x[0])) - 1)
    for s, a, r, after in zip(*jax.device_get(log[:4]), strict=True):
        q[cell(s), a] += 0.1 * (r + 0.95 * q[cell(after)].max() - q[cell(s), a])
    np.testing.assert_allclose(found, q, rtol=1e-5)


@pytest.mark.slow
def test_a_file_runs_the_manuals_learners_with_grids_over_leaves_and_static_fields(tmp_path):
    (tmp_path / "mine.py").write_text(IMPORTS + Q_LEARNING + COUNT_BONUS, encoding="utf-8")
    (tmp_path / "mine.toml").write_text(EXPERIMENT)
    with pytest.raises(SystemExit, match="0"):
        main(["run", str(tmp_path / "mine.toml")])
    regret = uj.load(tmp_path / "runs" / "mine").pseudo_regret.isel(step=-1).mean("seed")
    assert [len(np.unique(one)) for one in regret] == [4, 4]
    assert regret.max() < 20_000 * (0.5495 - 0.5)  # that of random play


def test_a_redefined_class_runs_its_new_code():
    code = "class Mine(uj.Agent):\n    def act(self, spec, memory, obs, t, key):\n        return {}"

    def reward(kind):
        return uj.run(kind(), ladder(), KEY, 1, schedule="blocks").reward.item()

    kind = defined(code.format(0), "Mine")
    assert [reward(kind), reward(defined(code.format(1), "Mine"))] == [-3, -1]
    kind.act = lambda self, spec, memory, obs, t, key: 1
    assert reward(kind) == -1


@pytest.mark.slow
def test_a_redefined_class_runs_its_new_code_in_a_sweep_and_is_refused_by_its_folder(tmp_path):
    old, new = (
        defined(COUNT_BONUS.replace("= stats.mean", f"= {sign}stats.mean"), "CountBonus")
        for sign in "+-"
    )
    first = uj.sweep(old(), walk(), 2, 2000, out=tmp_path)
    assert (uj.sweep(new(), walk(), 2, 2000).reward[..., -1] < first.reward[..., -1] / 2).all()
    with pytest.raises(FileExistsError, match="of your own differs"):
        uj.sweep(new(), walk(), 3, 2000, out=tmp_path)


class TestTransformations(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True, with_device=True)
    def test_leaves_vmap_and_a_python_number_in_memory_takes_the_type_of_its_updates(self):
        def total(action):
            result = uj.run(Constant(action), ladder(), KEY, 2, schedule="blocks")
            return result.state.memory["total"]

        totals = self.variant(jax.vmap(total))(jnp.arange(2))
        chex.assert_trees_all_close(totals, jnp.float32([7 + 8, 9 + 12]) / 40)


def test_a_new_value_of_a_leaf_is_neither_traced_nor_compiled_again():
    env = ladder()

    @jax.jit
    @chex.assert_max_traces(n=1)
    def reward(agent):
        return uj.run(agent, env, KEY, 1, schedule="blocks").reward[0]

    assert [reward(Constant(0)), reward(Constant(1))] == [-3, -1]
    uj.run(Constant(0), env, KEY, 1)
    with compilations() as seen:
        uj.run(Constant(1), env, KEY, 1)
    assert not seen


@pytest.mark.slow
def test_a_planner_of_ones_own():
    uj.check_agent(ExploreThenCommit())
    result = uj.run(ExploreThenCommit(), ladder(), KEY, 30, record=[10, 11])
    assert result.episodes.tolist() == [1, 2, 3]
    assert uj.policy(result.state, optimistic=True)([0.0]) == 1


@pytest.mark.slow
def test_what_is_perceived_may_follow_the_memory():
    class Centred(Logger):
        def perceive(self, spec, memory, obs):
            return obs - memory.reward.sum()

    for schedule in SCHEDULES:
        log = uj.run(Centred(), ladder(), KEY, STEPS, schedule=schedule).state.memory
        before = np.cumsum(log.reward) - log.reward
        np.testing.assert_allclose(log.seen[:, 0], 8 * log.obs[:, 0] - 4 - before, atol=1e-5)


@pytest.mark.slow
def test_keys_and_bfloat16_in_a_memory_are_stored_and_restored(tmp_path):
    class Keeper(uj.Uniform):
        def init(self, spec, key):
            return key, jnp.zeros(2, jnp.bfloat16)

        def update(self, spec, memory, step):
            key, draw = jax.random.split(memory[0])
            return key, jax.random.uniform(draw, (2,), jnp.bfloat16)

    first = uj.sweep(Keeper(), walk(), 2, 50, out=tmp_path, keep_state=True)
    again = uj.sweep(Keeper(), walk(), 2, 50, out=tmp_path, keep_state=True, progress=pytest.fail)
    xr.testing.assert_equal(again.reward, first.reward)
    resumed = uj.resume(again.state[0, 1].item(), walk(), 50).state.memory
    whole = uj.run(Keeper(), walk(), keys(2)[1], 100).state.memory
    assert resumed[0] == whole[0]
    assert_same_bits(resumed[1], whole[1])


def test_settings_are_validated_by_their_fields():
    class Mine(uj.Agent):
        rate: float = uj.number(default=0.1, within="(0, 1]")
        weight: float = 1
        shape: tuple = uj.static(default=(2, 3))
        other: object = None

    class Bolder(Mine):
        rate: float = 0.5

    assert (Mine().weight.dtype, Mine(shape=[[4], 5]).shape) == (np.float32, ((4,), 5))
    for settings, message in [
        ({"rate": 0}, r"rate must be in \(0, 1\]"),
        ({"weight": "big"}, "weight must be numeric"),
        ({"shape": {}}, "shape is static, so it must be hashable"),
        ({"other": "text"}, "declare the field as static"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            Bolder(**settings)
    with pytest.raises(ValueError, match="holds a batch"):
        uj.run(jax.vmap(lambda x: Mine(weight=x))(jnp.ones(2)), ladder(), KEY, 1)
    with pytest.raises(TypeError, match="setting named init"):
        type("Clash", (uj.Agent,), {"__annotations__": {"init": float}, "init": 0.0})


def test_defaults_may_follow_the_length_of_the_run():
    class Mine(uj.Uniform):
        rate: float = None

        def resolve(self, spec, total_steps):
            return dataclasses.replace(self, rate=1 / total_steps)

    assert uj.init(Mine(), ladder(), KEY, 4).agent.rate == 0.25
    with pytest.raises(ValueError, match=r"Mine needs total_steps$"):
        uj.init(Mine(), ladder(), KEY)


def test_what_needs_a_missing_method_names_it():
    state = uj.init(Constant(), ladder(), KEY)
    planner = uj.init(ExploreThenCommit(), ladder(), KEY)
    for call, message in [
        (lambda: uj.run(uj.Agent(), ladder(), KEY, 1), "Agent has no method act"),
        (lambda: uj.run(uj.CellAgent(), ladder(), KEY, 1), "no method backup"),
        (lambda: uj.policy(state), "Constant has no method greedy"),
        (lambda: uj.plot_policy(state), "Constant has no method greedy"),
        (lambda: uj.policy(planner), "no method exploit"),
        (lambda: uj.plot_density(state, None, [0], 0), "Constant has no confidence_set"),
        (lambda: uj.run(Constant(), ladder(), KEY, 1, diagnostics=True), "no confidence_set"),
        (lambda: uj.plot_density(planner, None, [0], 0), "no method confidence_set"),
        (lambda: uj.learned(planner), "no method confidence_set.*which `learned` needs"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def faulty(base, **methods):
    return type("Faulty", (base,), methods)()


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"update": uj.Agent.update}, "no method update"),
        ({"update": lambda *_: None}, r"update must return a tree like \{total: int32\[\]\}"),
        ({"update": lambda s, p, m, x: {"total": x.obs}}, r"keep \['total'\] as .*float32\[1\]"),
        ({"init": lambda *_: {"total": "none"}}, "init must return a pytree of arrays"),
        ({"act": lambda s, p, m, obs, *_: obs[0]}, r"one integer, got float32\[\]"),
        ({"act": lambda s, p, m, obs, *_: 1 if obs[0] > 0 else 0}, r"cannot trace Faulty\.act"),
        ({"act": lambda s, p, m, *_: m.update(total=1.0) or 0}, "act changes the memory in place"),
        ({"act": lambda *_: np.random.randint(10**6)}, "are pure"),
    ],
)
def test_a_method_that_cannot_be_compiled_is_named(methods, message):
    with pytest.raises(ValueError, match=f"^Faulty breaks the rule that .*{message}"):
        uj.check_agent(faulty(Constant, **methods))


def _bin(self, spec, memory, obs, t, key):
    return jnp.zeros(4, int)[(obs[0] * 4).astype(int)]


def _recommit(self, spec, memory, step):
    return memory | {"best": (memory["best"] + 1) % 3}


TICKS = itertools.count()


def _clock(self, spec, memory, obs, t, key):
    return jax.pure_callback(
        lambda t: np.int32(next(TICKS) % 7 % 3), t, t, vmap_method="sequential"
    )


@pytest.mark.parametrize(
    ("base", "methods", "message"),
    [
        (Constant, {"act": lambda s, p, m, x, t, k: t}, "does not fail: at step 4, the action"),
        (
            Constant,
            {"update": lambda s, p, m, x: {"total": x.reward * np.nan}},
            r"\['total'\] holds",
        ),
        (Constant, {"act": _bin}, r"within its arrays: at the state \[50"),
        (Constant, {"act": _clock}, "the same key gives the same run"),
        (ExploreThenCommit, {"absorb": lambda s, p, n, *_: n + 1}, "stats differs if the run is"),
        (ExploreThenCommit, {"update": _recommit}, "fixed between plans"),
        (Constant, {"greedy": lambda *_: 3}, "its policy gives the problem's actions"),
    ],
)
@pytest.mark.slow
def test_check_agent_names_the_rule(base, methods, message, monkeypatch):
    rules = [*conformance._RULES.items()]
    del rules[7:10]  # slow to compile, and kept by all of these
    monkeypatch.setattr(conformance, "_RULES", dict(rules))
    with pytest.raises(ValueError, match=f"^Faulty breaks the rule that .*{message}"):
        uj.check_agent(faulty(base, **methods), steps=100)


class Ramp(uj.Env):
    """Action 1 pays t, and action 0 nothing."""

    top: float = uj.static(default=5000)

    @property
    def spec(self):
        return uj.make_spec(low=0, high=1, num_actions=2, reward_range=(0, self.top))

    def reset(self, key):
        return jnp.zeros(1)

    def step(self, noise, state, action, t):
        return state, action * t

    def gain_at(self, t):
        return t


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.slow
def test_regret_against_a_gain_that_changes_at_every_step(schedule):
    result = uj.run(Constant(0), Ramp(), KEY, 3000, record=[7, 1500], schedule=schedule)
    assert result.regret.tolist() == [t * (t - 1) / 2 for t in (7, 1500, 3000)]
    failed = uj.run(Constant(0), Ramp(top=100), KEY, 3000, schedule=schedule)
    assert (failed.status, failed.failed_at) == (uj.Status.BAD_REWARD, 102)


def test_a_global_that_a_loop_body_reads_is_read_again():
    code = """
def body(i, x):
    return x + STEP

class Mine(uj.Agent):
    def act(self, spec, memory, obs, t, key):
        return jax.lax.fori_loop(0, t + 1, body, 0)
"""
    exec(IMPORTS + code, names := {"__name__": "notebook"})
    for names["STEP"], reward in [(0, -3), (1, -1)]:
        assert uj.run(names["Mine"](), ladder(), KEY, 1, schedule="blocks").reward == reward


def test_edits_behind_a_start_of_plain_numbers_make_another_experiment():
    def aging(drift=0.0, start=0.0, forgets=False):
        class Aging(Ramp):
            def reset(self, key):
                return np.float32([start]), 0

            def observe(self, state):
                return state[0]

            def step(self, noise, state, action, t):
                x, age = (np.ones(1, np.float32), 1) if forgets else state
                return (x - drift * age, age + 1), 0.0

        return Aging()

    def constant(start):
        box = {"num_actions": 1, "low": 0, "high": 1}
        return uj.make_env(reset=lambda key: [start], step=lambda *_: ([1.0], 0.0), **box)

    envs = [aging(), aging(drift=0.1), aging(forgets=True), aging(start=1, forgets=True)]
    envs += [constant(0.0), constant(1.0)]
    points = prepare(Constant(), dict(enumerate(envs)), 10)[0]["points"]
    assert len({point["key"] for point in points}) == len(envs)


@pytest.mark.slow
def test_learners_that_run_alike_keep_their_own_states_and_regret_is_reported():
    class Contrary(Constant):
        def greedy(self, spec, memory, obs, t, key):
            return 1

    data = uj.sweep([Contrary(), Constant()], Ramp(), 2, 10, keep_state=True)
    assert [type(state.agent) for state in data.state.values[:, 1]] == [Contrary, Constant]
    assert uj.report(data)["mean"].tolist() == [45, 45]


def test_slips_in_a_subclass_are_forgiven_or_named():
    class Bolder(uj.UCCRL):
        scale = 0.25

    assert (Bolder().scale, Bolder(scale=2).scale) == (0.25, 2)
    for base, name in [(uj.Agent, "is_episodic"), (uj.Env, "noise")]:
        with pytest.raises(TypeError, match=f"setting named {name}"):
            type("Clash", (base,), {"__annotations__": {name: bool}, name: True})
    with jax.enable_x64(), jax.numpy_dtype_promotion("standard"):
        assert uj.init(ExploreThenCommit(), ladder(), KEY).memory["planned_at"].dtype == np.int32


def test_a_policys_own_defaults_are_not_replaced():
    with pytest.raises(TypeError, match="second parameter, a, has a default"):
        uj.evaluate(lambda obs, a=1: a, ladder(horizon=2), KEY, 2)
    policy = uj.policy(uj.init(uj.Uniform(), ladder(), KEY))
    with pytest.raises(ValueError, match=r"among actions=\[1.0, 3.0\]"):
        uj.evaluate(policy, ladder(actions=[3.0, 1.0]), KEY, 2)


def test_a_discrete_state_maps_back_exactly():
    spec, states = uj.make_spec(num_actions=1, low=0, high=40, discrete=True), jnp.arange(41.0)
    back = jax.vmap(lambda x: spec.from_unit(spec.states.to_unit(x)))(states[:, None])
    np.testing.assert_array_equal(back[:, 0], states)
