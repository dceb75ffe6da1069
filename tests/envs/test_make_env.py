import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.helpers import walk


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"low": 1}, "box from low to high is empty"),
        ({"low": [0, 0]}, "low has 2 entries"),
        ({"high": np.inf}, "must be bounded"),
        ({"high": np.nan}, "high"),
        ({"low": 1e6, "high": 1e6 + 1}, "too narrow for float32"),
        ({"num_actions": 0}, "num_actions"),
        ({"reward_range": (1, 1)}, "reward_range is empty"),
        ({"reward_range": 1}, "reward_range must be a pair"),
        ({"optimal_gain": 2}, "optimal_gain"),
        ({"span": -1}, "span"),
        ({"smoothness": (1, 2)}, "smoothness"),
        ({"smoothness": (2, 2, 1, 1, 1)}, "alpha"),
        ({"periodic": "no"}, "periodic"),
        ({"reset": lambda key: 0.5}, r"reset must return a state of shape \[d\]"),
        (
            {"step": lambda z, s, a: (s[0], 0.0)},
            r"state of shape \[1\], as reset does, got float32\[\]",
        ),
        ({"step": lambda z, s, a: (s, s)}, r"step must return a reward of shape \(\)"),
        ({"step": lambda z, s, a: s}, "step must return a pair"),
        ({"mean_reward": lambda s, a: s}, "mean_reward must return"),
    ],
)
def test_refuses(change, message):
    with pytest.raises(ValueError, match=message):
        walk(**change)


def test_says_when_a_function_does_not_trace():
    with pytest.raises(TypeError, match="cannot trace step"):
        walk(step=lambda z, s, a: (s, 1.0 if a else 0.0))


def test_a_whole_number_start_does_not_truncate_later_states():
    env = walk(reset=lambda key: [0], step=lambda z, s, a: (s.astype(float) + 0.25, 0))
    state, _ = env.step(0.0, env.reset(jax.random.key(0)), jnp.int32(0))
    assert state.tolist() == [0.25]


def test_constants_are_converted_from_the_users_units():
    spec = walk(high=2, reward_range=(-5, 5), span=20, smoothness=(1, 2, 5, 1, 1)).spec
    assert spec.span == 2
    assert jax.tree.leaves(spec.smoothness) == [1, 2, 16]


def test_refuses_to_truncate_into_a_whole_number_state():
    with jax.numpy_dtype_promotion("standard"), pytest.raises(ValueError, match="return floats"):
        walk(reset=lambda key: [0], step=lambda z, s, a: (s.at[0].set(z), 0))


def test_each_call_sees_the_functions_as_they_are_then():
    @dataclasses.dataclass
    class Step:
        table: np.ndarray

        def __call__(self, noise, state, action):
            return state, pay * jnp.asarray(self.table)[action]

    step, envs = Step(np.ones(2, np.float32)), []
    for pay in (0.25, 0.5):  # noqa: B007
        envs.append(walk(step=step))
    step.table = np.full(2, 0.5, np.float32)
    envs.append(walk(step=step))
    move = jax.jit(lambda env: env.step(0.0, jnp.zeros(1), 0)[1])
    assert [move(env) for env in envs] == [0.25, 0.5, 0.25]
    assert jax.tree.structure(envs[1]) == jax.tree.structure(envs[2])  # so nothing compiles again
