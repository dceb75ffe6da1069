"""ρ* of discrete problems, against linear programs and closed forms."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize

import uccrl_jax as uj
from tests.envs.known_gains import solve
from uccrl_jax.envs.gains.estimated import estimated_gain

SHAPE, FIRST = (3, 4), np.int32([-1, 1000])


def linear_program(transitions, rewards):
    """The optimal gain from each state of a multichain model (Puterman, section 9.3)."""
    size, actions = rewards.shape
    own = np.repeat(np.eye(size), actions, axis=0)
    drift = transitions.reshape(-1, size) - own
    found = optimize.linprog(
        np.repeat([1, 0], size),
        np.block([[drift, 0 * drift], [-own, drift]]),
        np.concatenate([np.zeros(rewards.size), -rewards.ravel()]),
        bounds=(None, None),
    )
    return found.x[:size]


def random_model(seed, traps=0):
    """Twelve states with sixteenths for probabilities, which float32 holds exactly."""
    rng = np.random.default_rng(seed)
    transitions = rng.multinomial(16, rng.dirichlet(np.full(12, 0.1), (12, 2))) / 16
    transitions[12 - traps :] = np.eye(12)[12 - traps :, None]
    return transitions, rng.random((12, 2), np.float32).astype(np.float64)


def from_tables(transitions, rewards, **changes):
    """Two axes of integer states and listed actions, all of which index the tables."""
    p, r = jnp.float32(transitions).reshape(*SHAPE, 2, 12), jnp.float32(rewards).reshape(*SHAPE, 2)

    def entry(table, state, action):
        return table[*(state - FIRST), action // 10]

    def step(key, state, action):
        index = jax.random.choice(key, 12, p=entry(p, state, action))
        return FIRST + jnp.stack(divmod(index, 4)), entry(r, state, action)

    settings = {
        "reset": lambda key: FIRST,
        "step": step,
        "mean_reward": lambda state, action: entry(r, state, action),
        "masses": lambda state, action: entry(p, state, action),
        "actions": [5, 15],
        "low": FIRST,
        "high": FIRST + SHAPE - 1,
        "discrete": True,
    }
    return uj.make_env(**settings | changes)


def anywhere(key):
    return FIRST + jax.random.randint(key, (2,), 0, np.int32(SHAPE))


@pytest.mark.parametrize(("seed", "traps"), [(0, 0), (1, 2), (2, 3)])
def test_is_the_linear_programs(seed, traps):
    model = random_model(seed, traps)
    env = from_tables(*model)
    assert env.optimal_gain == pytest.approx(linear_program(*model)[0], abs=6e-8)
    assert env.gain_error < 1e-8
    assert not env.is_error_estimated
    assert env.spec.span is None


def test_a_cycle_from_edges_far_from_zero():
    def mean_reward(state, action):
        return 1e6 + jnp.float32(state[0] == 5)

    env = uj.make_env(
        reset=lambda key: [5.0],
        step=lambda key, s, a: (5 + (s - 4) % 3, mean_reward(s, a)),
        mean_reward=mean_reward,
        masses=lambda s, a, edges: jnp.diff(jnp.float32(5 + (s[0] - 4) % 3 < edges)),
        num_actions=1,
        low=5,
        high=7,
        discrete=True,
        reward_range=(1e6, 1e6 + 20),
    )
    assert env.optimal_gain == pytest.approx(1e6 + 1 / 3, abs=1e-8)
    assert estimated_gain(env).gain == env.optimal_gain


@pytest.mark.slow
@pytest.mark.parametrize(("traps", "horizon"), [(0, None), (3, None), (0, 7)])
def test_random_starts_are_marked_only_if_their_gains_differ(traps, horizon):
    model = random_model(0, traps)
    gains = solve(*model, horizon) if horizon else linear_program(*model)
    env = from_tables(*model, reset=anywhere, horizon=horizon)
    assert env.is_error_estimated == bool(traps or horizon)
    assert env.gain_error == pytest.approx(4 * gains.std() / 2**10, rel=0.02, abs=1e-8)
    assert abs(env.optimal_gain - gains.mean()) <= env.gain_error + 6e-8


def test_an_episode_is_the_best_of_all_policies():
    transitions, rewards = random_model(3)
    second = itertools.product(range(2), repeat=12)
    paid = np.array([rewards[np.arange(12), policy] for policy in second])
    best = (rewards[0] + paid @ transitions[0].T).max() / 2
    env = from_tables(transitions, rewards, horizon=2)
    assert env.optimal_gain == pytest.approx(best, abs=6e-8)
    assert (env.gain_error, env.is_error_estimated) == (0, False)


@pytest.mark.slow
@pytest.mark.parametrize("horizon", [None, 5])
def test_traced_models_are_solved_and_bad_ones_give_nan(horizon):
    models = [random_model(seed) for seed in range(3)]
    transitions, rewards = (np.float32(tables) for tables in zip(*models, strict=True))
    transitions[2, 4] /= 2
    gain = jax.jit(jax.vmap(lambda *model: from_tables(*model, horizon=horizon).optimal_gain))
    known = [(solve(*m, horizon) if horizon else linear_program(*m))[0] for m in models[:2]]
    np.testing.assert_allclose(gain(transitions, rewards), [*known, np.nan], atol=6e-8)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"masses": lambda s, a: jnp.ones(12)}, r"sum to 12 at state \[.*1000.\] under action 5"),
        ({"masses": lambda s, a: jnp.ones(5) / 5}, r"each cell, shape \(3, 4\), got float32\[5\]"),
        ({"mean_reward": lambda s, a: jnp.inf}, "mean_reward must be finite"),
        ({"reset": lambda key: FIRST - 1}, "reset gives .* not a state"),
        ({"high": FIRST + 99}, "10,000 states .* over the limit .* optimal_gain=math.nan"),
    ],
)
def test_refuses(change, message):
    with pytest.raises(ValueError, match=message):
        from_tables(*random_model(0), **change)


def test_only_a_discrete_problem_may_leave_out_the_edges():
    with pytest.raises(TypeError, match="discrete=True"):
        from_tables(*random_model(0), discrete=False)


def test_the_gain_stays_unknown_if_asked_or_with_a_box_of_actions():
    model = random_model(0)
    assert math.isnan(from_tables(*model, optimal_gain=math.nan).optimal_gain)
    box = {"actions": None, "action_low": 0, "action_high": 1, "step": lambda key, s, a: (s, a[0])}
    known = {"mean_reward": lambda s, a: a[0], "masses": lambda s, a: jnp.ones(12) / 12}
    assert math.isnan(from_tables(*model, **box, **known).optimal_gain)


@pytest.mark.slow
def test_check_env_compares_the_masses_of_integer_states():
    transitions, rewards = random_model(0)
    uj.check_env(from_tables(transitions, rewards))
    with pytest.raises(ValueError, match=r"masses is off .* under action 1?5"):
        uj.check_env(from_tables(transitions, rewards, masses=lambda s, a: jnp.ones(12) / 12))
