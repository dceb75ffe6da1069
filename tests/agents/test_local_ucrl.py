import jax
import jax.numpy as jnp
import numpy as np
import pytest

import uccrl_jax as uj
from uccrl_jax.agents.control.local_model import estimate
from uccrl_jax.agents.control.samples import Samples, Steps
from uccrl_jax.estimation.neighbours import Representatives


def steps(obs, action, reward, next_obs, terminated=False, push=()):
    count, push = len(obs), np.array(push)
    reals = np.broadcast_to(push, (count, push.shape[-1])), np.broadcast_to(reward, count), next_obs
    ends = np.broadcast_to(terminated, count)
    return Steps(np.float32(obs), np.int32(action), *map(np.float32, reals), ends)


def all_of(steps):
    count = len(steps.obs)
    return Samples(steps, jnp.int32(count), jnp.arange(count), jnp.int32(0))


def test_on_a_finite_problem_it_solves_the_empirical_model():
    rng, (states, actions, count) = np.random.default_rng(0), (5, 2, 4000)
    s, a = rng.integers(states, size=count), rng.integers(actions, size=count)
    moves = rng.dirichlet(np.ones(states), (states, actions)).cumsum(-1)
    following = (rng.random((count, 1)) > moves[s, a]).sum(-1)
    ends = rng.random(count) < 0.1 * s * a
    rewards = rng.uniform(-7, -3, (states, actions))[s, a] + rng.uniform(-1, 1, count) + 2 * ends

    q = np.zeros((states, actions))
    for _ in range(200):
        targets, pairs = rewards + 0.9 * q.max(1)[following] * ~ends, s * actions + a
        q = (np.bincount(pairs, targets) / np.bincount(pairs)).reshape(q.shape)

    spec = uj.make_spec(low=0, high=4, discrete=True, num_actions=2, reward_range=(-8, 1))
    agent = uj.LocalUCRL(discount=0.9, scale=0, max_representatives=8, max_samples=count)
    obs, next_obs = (spec.states.to_unit(np.float32(x)) for x in (s[:, None], following[:, None]))
    log = steps(obs, a, (rewards + 8) / 9, next_obs, ends)

    @jax.jit
    def tables(samples):
        plan = agent.exploit(spec, agent.init(spec, jax.random.key(0)), samples, samples.size)
        return agent._learned(spec, plan, samples, samples.size)

    found = jax.device_get(tables(all_of(log)))
    assert np.isnan(found.centres[states:]).all()
    np.testing.assert_allclose(found.q[found.centres[:states, 0].argsort()], q - q.max(), atol=1e-3)


def test_the_model_moves_less_than_a_cell_and_does_not_average_a_jump():
    """The state turns by a tenth of the spacing, times a push from a box, and wraps at 1."""
    rng, points = np.random.default_rng(1), np.linspace(0.01, 0.99, 50, dtype="f4")[:, None]
    obs, push = rng.random((2, 6000, 1))
    log = steps(obs, push[:, 0].round(), 0.5, (obs + 0.002 * (1 + push)) % 1, push=push)
    reps = Representatives(jnp.zeros(1), jnp.full(1, 3.5), 3.5 * jnp.asarray(points), jnp.int32(50))

    @jax.jit
    def means(samples):
        model = estimate(samples, reps, jnp.zeros(50), np.float32([[0], [1]]))
        return model.expected(jnp.asarray(points[:, 0])), model.expected(
            jnp.float32(abs(points[:, 0] - 0.5) < 0.2)
        )

    position, in_the_middle = map(np.array, means(all_of(log)))
    moved = (position - points)[5:-10]
    np.testing.assert_allclose(moved.mean(0), [0.002, 0.004], rtol=0.25)
    assert in_the_middle[-4:].max() < 0.01


def test_a_full_table_forgets_the_crowded_samples_however_the_steps_are_cut():
    @jax.jit
    def add(samples, numbers):
        obs = jnp.float32(numbers[:, None])
        new = Steps(obs, 0 * numbers, obs[:, :0], obs[:, 0], obs, numbers < 0)
        return samples.added(new, numbers >= 0)

    full = add(Samples.blank(20, 1, 0), np.arange(20))
    full = full.making_room(
        jnp.int32(10), jnp.where(jnp.arange(20) < 5, 1.0, 1e3), jax.random.key(0)
    )
    kept = set(add(full, np.arange(20, 30)).steps.obs[:, 0].tolist())
    assert kept >= {*range(5), *range(20, 30)}

    at_once = add(full, np.append(np.arange(20, 59), -1))
    in_halves = add(add(full, np.arange(20, 40)), np.append(np.arange(40, 59), -1))
    np.testing.assert_array_equal(at_once.steps.obs, in_halves.steps.obs)
    assert set(at_once.steps.obs[:, 0].tolist()) == set(range(39, 59))


@pytest.mark.long
def test_it_swings_a_pendulum_up_in_odd_units_past_its_room_for_samples():
    """The angle wraps, one axis never varies, one is noise, and the rewards' range is loose."""
    units = np.float32([1e-3, 500, 1, 40])

    def state(key, angle, speed):
        return units * jnp.stack([angle, speed, 7.0, jax.random.uniform(key)])

    def step(key, now, torque):
        angle, speed, *_ = now / units
        faster = jnp.clip(speed + 0.75 * jnp.sin(angle) + 0.15 * torque, -8, 8)
        turned = (angle + 0.05 * faster + jnp.pi) % (2 * jnp.pi) - jnp.pi
        return state(key, turned, faster), -(angle**2) - 0.1 * speed**2

    env = uj.make_env(
        reset=lambda key: state(key, 3.0, 0.0),
        step=step,
        actions=[-2.0, 0.0, 2.0],
        low=units * [-3.2, -8, 0, 0],
        high=units * [3.2, 8, 9, 1],
        reward_range=(-50, 20),
        time_limit=200,
    )
    agent = uj.LocalUCRL(max_representatives=512, max_samples=4096)
    result = uj.run(agent, env, jax.random.key(0), 12_000, record=1)
    # A swing from the bottom costs about 350, and hanging still about 1,900.
    assert uj.episode_returns(uj.policy(result.state), env, jax.random.key(1), 3).mean() > -450
    scales = np.exp(result.state.memory.log_scales)
    assert scales[3] < scales[:2].min() / 3


@pytest.mark.parametrize(
    ("agent", "dim", "message"),
    [
        (uj.LocalUCRL(), 33, "states have 33 axes"),
        (uj.LocalUCRL(max_samples=2**22), 20, "lower max_samples"),
    ],
)
def test_what_is_too_large_is_refused(agent, dim, message):
    with pytest.raises(ValueError, match=message):
        uj.init(agent, uj.make_spec(low=[0] * dim, high=1, num_actions=2), jax.random.key(0))


def test_a_horizon_is_refused_with_a_pointer_to_time_limits():
    spec = uj.make_spec(low=0, high=1, num_actions=2, horizon=5)
    with pytest.raises(ValueError, match=r"has a horizon.*give time_limit in its place"):
        uj.init(uj.LocalUCRL(), spec, jax.random.key(0))


@pytest.mark.slow
def test_an_action_whose_few_tries_never_terminated_is_tried_again():
    """Each step costs 1. One action ends the task once in 20 steps, and the other had 15 tries."""
    spec = uj.make_spec(low=0, high=1, num_actions=2, reward_range=(-1, 0))
    agent, index = uj.LocalUCRL(max_representatives=2, max_samples=2015), np.arange(2015)
    obs = np.full((2015, 1), 0.5)
    log = all_of(steps(obs, index >= 2000, 0, obs, (index % 20 == 0) & (index < 2000)))

    @jax.jit
    def choice(scale, log):
        learner, key = agent._replace(scale=scale), jax.random.key(0)
        return learner.plan(spec, learner.init(spec, key), log, log.size, key)[0].q[0].argmax()

    assert (choice(0.0, log), choice(1.0, log)) == (0, 1)

    # Going on costs 1/50 of what stopping does, which only many sweeps show to be the worse.
    log = all_of(steps(obs, index % 2, 0.98 * (1 - index % 2), obs, index % 2 == 1))
    assert choice(0.0, log) == 1
