import jax
import jax.numpy as jnp
import pytest

import uccrl_jax as uj
from tests.helpers import riverswim, walk
from tests.problems import QUICK


@pytest.mark.parametrize(
    "make",
    [riverswim, QUICK.env, uj.envs.CosineTilt, lambda: uj.envs.SmoothRiver(dim=2, alpha=0.5)],
)
def test_passes_sound_environments(make):
    assert uj.check_env(make()) is None


def half(state, action):
    return 0.5


def stay(noise, state, action):
    return state, 0.5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reset": lambda key: [1.5]}, r"state from reset is \[1.5\]"),
        ({"low": 0.2}, "the next state is .* under action 0"),
        ({"reward_range": (0, 0.6)}, "the reward is .* not within 0.0 to 0.6"),
        ({"step": lambda z, s, a: (s, jnp.sqrt(z) / 9)}, "the reward is nan"),
        ({"mean_reward": lambda s, a: 2.0}, "mean_reward is 2"),
        ({"mean_reward": lambda s, a: 0.7 * s[0]}, "mean_reward is off .* by 13%"),
        ({"step": stay, "mean_reward": half, "masses": lambda s, a, e: e[1:]}, "sum to 1"),
        (
            {"step": stay, "mean_reward": half, "masses": lambda s, a, e: jnp.diff(e)},
            "masses is off",
        ),
    ],
)
def test_names_the_fault(change, message):
    env = walk(optimal_gain=0.5, **change)
    with pytest.raises(ValueError, match=message):
        uj.check_env(env)


@pytest.mark.parametrize(
    ("step", "error", "message"),
    [
        (
            lambda s, a: (s.astype(jnp.int32), jnp.float32(0)),
            ValueError,
            r"float32\[1\], got int32\[1\]",
        ),
        (lambda s, a: (s, s), ValueError, r"reward of float32\[\], got float32\[1\]"),
        (lambda s, a: (s if a else -s, s[0]), TypeError, "cannot trace step"),
    ],
)
def test_checks_the_types_of_a_subclass(step, error, message):
    class Mine(uj.Env):
        spec = property(lambda self: uj.make_spec(num_actions=2, low=0, high=1))

        def reset(self, key):
            return jnp.zeros(1)

        def step(self, noise, state, action, t=0):
            return step(state, action)

    with pytest.raises(error, match=message):
        uj.check_env(Mine())


BOX = {"num_actions": None, "action_low": [0, -1], "action_high": [1, 1]}
WHOLE = {"reset": lambda key: [0.0], "high": 3, "discrete": True}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"num_actions": None, "actions": [0.25, 1.5], "step": lambda z, s, a: (s, a)},
            "the reward is 1.5 at state .* under action 1.5",
        ),
        (
            BOX | {"step": lambda z, s, a: (s, 1.001 * a[0])},
            r"the reward is 1.001 .* action \[ ?1. ",
        ),
        (
            BOX | {"step": lambda z, s, a: (s, a[0]), "mean_reward": lambda s, a: 1 - a[0]},
            "mean_reward is off",
        ),
        (WHOLE | {"step": lambda z, s, a: (s + 0.25, 0)}, r"\[0.25\] .* not whole"),
        (WHOLE | {"step": lambda z, s, a: (s + 1, 0)}, r"\[4.\] .* within \(0.0,\) to \(3.0,\)"),
    ],
)
@pytest.mark.slow
def test_names_faults_of_listed_actions_boxes_and_discrete_axes(change, message):
    with pytest.raises(ValueError, match=message):
        uj.check_env(walk(**change), steps=100)


class Drift(uj.Env[dict, jax.Array]):
    """It changes with time, and its state is no array."""

    spec = uj.make_spec(
        action_low=0, action_high=1, low=[0, 0], high=[1, 4], discrete=[False, True]
    )

    def reset(self, key):
        return {"x": jnp.float32(0), "n": jnp.int32(0)}

    def observe(self, state):
        return jnp.stack([state["x"], jnp.float32(state["n"])])

    def mean_reward(self, state, action, t=0):
        return action[0] * jnp.float32(t % 2)

    def step(self, noise, state, action, t=0):
        return {"x": action[0], "n": t % 5}, self.mean_reward(state, action, t)


def test_passes_a_sound_subclass():
    uj.check_env(Drift(), steps=100)


@pytest.mark.parametrize("name", ["spec", "reset", "step", "observe"])
def test_names_a_missing_method(name):
    with pytest.raises(NotImplementedError, match=f"Mine must define .*{name}"):
        uj.check_env(type("Mine", (Drift,), {name: getattr(uj.Env, name)})())


@pytest.mark.parametrize(
    ("name", "method", "message"),
    [
        ("step", lambda self, z, s, a, t: s, "step must return a pair"),
        ("step", lambda self, z, s, a, t: (a, a[0]), "a state like reset's"),
        ("observe", lambda self, s: s["x"], r"observe must return float32\[2\], got float32\[\]"),
        ("ended", lambda self, s: s["n"] == 0, r"ended must return \(bool\[\], bool\[\]\)"),
        ("gain_at", lambda self, t: jnp.zeros(2), "gain_at must return one number"),
    ],
)
def test_names_a_faulty_method(name, method, message):
    with pytest.raises(ValueError, match=message):
        uj.check_env(type("Mine", (Drift,), {name: method})())
