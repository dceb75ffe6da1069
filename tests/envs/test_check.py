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
    with pytest.raises(ValueError, match=message):
        uj.check_env(walk(**change))


@pytest.mark.parametrize(
    ("step", "error", "message"),
    [
        (lambda s, a: (s.astype(jnp.int32), jnp.float32(0)), ValueError, r"int32\[1\], but reset"),
        (lambda s, a: (s, s), ValueError, r"reward must be float32\[\]"),
        (lambda s, a: (s if a else -s, s[0]), TypeError, "cannot trace step"),
    ],
)
def test_checks_the_types_of_a_subclass(step, error, message):
    class Mine(uj.envs.Env):
        spec = property(lambda self: uj.make_spec(num_actions=2, low=0, high=1))

        def reset(self, key):
            return jnp.zeros(1)

        def step(self, noise, state, action, t=0):
            return step(state, action)

    with pytest.raises(error, match=message):
        uj.check_env(Mine())
