"""The classic tasks by name, against Gymnasium itself."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import uccrl_jax as uj
from uccrl_jax.cli import experiment_file
from uccrl_jax.envs.adapters.classic import TASKS
from uccrl_jax.envs.adapters.gymnasium import Host

gymnasium = pytest.importorskip("gymnasium")
gymnax = pytest.importorskip("gymnax")
KEY = jax.random.key(0)
pytestmark = pytest.mark.usefixtures("standard_promotion")


@pytest.mark.parametrize("name", TASKS)
def test_the_defaults_hold_whatever_gymnasium_does(name):
    ours, theirs = uj.from_gymnax(name), gymnasium.make(name)
    spec, actions, rng = ours.spec, ours.interface.actions, np.random.default_rng(0)
    obs, rewards, ends = theirs.reset(seed=0)[0], [], 0
    for _ in range(600):  # pushing along the motion reaches the goals and the top speeds
        index = -int(obs[-1] > 0) if rng.random() < 0.9 else 1
        obs, reward, terminated, truncated, _ = theirs.step(actions[index])
        if terminated or truncated:
            obs, ends = theirs.reset()[0], ends + terminated
        rewards.append(reward)
        assert spec.contains(obs)
    assert spec.rewards.contains(np.float32([*rewards, 0]))
    assert np.ptp([*rewards, 0]) > 0.9 * (spec.rewards.high - spec.rewards.low)
    assert bool(ends) != (name == "Pendulum-v1")
    assert spec.time_limit == theirs.spec.max_episode_steps
    assert Host(theirs, None, None).task is TASKS[name]


def test_the_defaults_follow_parameters_and_leave_changed_tasks_alone():
    strong = uj.from_gymnax("Pendulum-v1", {"max_torque": 3.0, "max_speed": 10.0})
    assert strong.interface.actions.ravel().tolist() == [-3, 0, 3]
    assert strong.spec.rewards.low == pytest.approx(-(np.pi**2 + 10.009), abs=0.1)
    assert uj.from_gymnax("MountainCar-v0", terminal_reward=10).spec.rewards.high == 9
    assert not uj.from_gymnax("CartPole-v1").interface.clips

    class Mine(type(gymnax.make("MountainCar-v0")[0])):
        pass

    with pytest.raises(ValueError, match="pass reward_range"):
        uj.from_gymnax(Mine())
    doubled = gymnasium.wrappers.TransformReward(gymnasium.make("Acrobot-v1"), lambda r: 2 * r)
    for env in (doubled, gymnasium.make("CartPole-v1", sutton_barto_reward=True)):
        with pytest.raises(ValueError, match="pass reward_range"):
            uj.run_gymnasium(uj.Uniform(), env, 0, 10)


class Tally(uj.Agent):
    """Counts the truncations, and keeps the last step's state."""

    def init(self, spec, key):
        return jnp.int32(0), jnp.zeros(spec.dim)

    def act(self, spec, memory, obs, t, key):
        return jnp.int32(1)

    def update(self, spec, memory, step):
        return memory[0] + step.truncated, spec.from_unit(step.next_obs)


def radius(obs):
    return obs[0] ** 2 + obs[1] ** 2


def test_observe_and_time_limit_reach_the_learner():
    options = {"observe": radius, "low": 0, "high": 4, "time_limit": 7}
    for result in (
        uj.run(Tally(), uj.from_gymnax("Pendulum-v1", **options), KEY, 30),
        uj.run_gymnasium(Tally(), gymnasium.make("Pendulum-v1"), 0, 30, **options),
    ):
        truncations, last = result.state.memory
        assert (truncations, result.state.spec.time_limit) == (4, 7)
        assert last.tolist() == pytest.approx([1])


def test_a_learner_that_ignores_endings_is_told(tmp_path):
    message = "KernelUCRL takes no account of endings.*terminal_reward=1"
    with pytest.raises(ValueError, match=message):
        uj.run(uj.KernelUCRL(), uj.from_gymnax(*gymnax.make("MountainCar-v0")), KEY, 10)
    with pytest.raises(ValueError, match=message):
        uj.run_gymnasium(uj.KernelUCRL(), "MountainCar-v0", 0, 10)
    flags = {"env": ["GYMNAX:mountaincar_v0"], "agent": ["kernel-ucrl"]}
    with pytest.raises(ValueError, match=message):
        uj.sweep(**experiment_file.experiment(None, tmp_path, flags)[0])


def test_a_file_gives_a_task_its_settings(tmp_path):
    (tmp_path / "e.toml").write_text(
        '[env]\nname = "gymnax:Acrobot-v1"\nterminal-reward = 3\nparams = {dt = 0.1}\n'
        'observe = "tests.envs.test_classic:radius"\nlow = [0]\nhigh = [2]'
    )
    env = experiment_file.experiment(tmp_path / "e.toml", tmp_path, {})[0]["env"]()
    assert (env.spec.rewards.high, env.params.dt, env.spec.dim) == (3, 0.1, 1)


def test_what_is_unknown_is_refused_with_what_is_known(monkeypatch):
    with pytest.raises(ValueError, match=r"unknown gymnax task 'Pole'.*Acrobot-v1"):
        uj.from_gymnax("Pole")
    with pytest.raises(ValueError, match="did you mean 'gravity'"):
        uj.from_gymnax("CartPole-v1", {"gravty": 1.0})
    with pytest.raises(ValueError, match=r"cannot make 'Pole'.*Acrobot-v1"):
        uj.run_gymnasium(uj.Uniform(), "Pole", 0, 10)
    with pytest.raises(ValueError, match="did you mean gymnax:CartPole-v1"):
        experiment_file.to_sweep({"env": "cartpole-v1"}, None, True)
    monkeypatch.setitem(sys.modules, "gymnax", None)
    with pytest.raises(ModuleNotFoundError, match=r"gymnax is not installed.*Acrobot-v1"):
        uj.from_gymnax("CartPole-v1")


def test_nan_leaves_the_gain_unknown_as_in_make_env():
    assert np.isnan(uj.from_gymnax("MountainCar-v0", optimal_gain=float("nan")).optimal_gain)
