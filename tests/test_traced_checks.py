"""What is refused outside `jit` gives NaN, -1 or a failed run inside it, and never a number."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import uccrl_jax as uj
from tests.helpers import SCHEDULES, walk
from uccrl_jax import Status

KEY, NAN, INF = jax.random.key(0), np.nan, np.inf


def check(function, good, changes):
    """`function` takes keywords, and returns numbers. Each change alone must spoil them all."""
    good = {name: np.float32(x) for name, x in good.items()}
    jitted = jax.jit(function)
    np.testing.assert_allclose(jitted(**good), function(**good), rtol=1e-4)
    assert np.isfinite(jitted(**good)).all()
    for name, value in changes:
        bad = good | {name: np.float32(value)}
        with pytest.raises(ValueError):  # noqa: PT011
            function(**bad)
        assert np.isnan(jitted(**bad)).all(), (name, value)


def test_extended_value_iteration():
    def plan(**arguments):
        found = uj.extended_value_iteration(**arguments)
        is_refused = ~found.converged & (found.policy == -1).all()
        return jnp.array([found.gain, *found.bias, jnp.where(is_refused, NAN, 0)])

    good = {"rewards": [[0.2, 0.5]], "transitions": np.ones((1, 2, 1)), "reward_radius": 0}
    good |= {"transition_radius": 0, "max_span": 1, "max_reward": 1, "tol": 1e-6}
    changes = [("rewards", x) for x in ([[2, 5]], [[NAN, 0]], [[-INF, 0]])]
    changes += [("transitions", x) for x in ([[[0.5], [1]]], [[[0], [1]]], [[[NAN], [1]]])]
    changes += [(name, -1) for name in list(good)[2:]] + [("max_reward", NAN)]
    check(plan, good, changes)


def test_one_traced_argument_does_not_excuse_the_others():
    with pytest.raises(ValueError, match="sum to 1"):
        jax.jit(lambda r: uj.extended_value_iteration(r, [[[0.5]]], 0, 0))(jnp.zeros((1, 1)))
    with pytest.raises(ValueError, match="must be even"):
        jax.jit(lambda: uj.kernels.custom(jnp.exp))()


def test_kbrl_and_kbsf():
    def value(discount, tol, x, **batch):
        fit = uj.fit_kbsf if "representatives" in batch else uj.fit_kbrl
        return fit(**batch, num_actions=1).solve(discount=discount, tol=tol).value(x)

    good = {"states": [[0], [1]], "actions": [0, 0], "rewards": [0, 1], "next_states": [[1], [0]]}
    good |= {"terminals": [0, 0], "bandwidth": 1, "discount": 0.5, "tol": 1e-6, "x": [0]}
    changes = [(name, [[INF], [1]]) for name in ("states", "next_states")]
    changes += [("actions", [0, 1]), ("actions", [0.5, 0]), ("rewards", [INF, 0])]
    changes += [("terminals", [NAN, 0]), ("bandwidth", -1), ("discount", 1), ("tol", -1)]
    check(value, good | {"beta": 0}, [*changes, ("beta", -1)])
    kbsf = {"representatives": [[0], [1]], "spread": 1}
    check(value, good | kbsf, [*changes, ("spread", 0), ("representatives", [[INF], [0]])])


def test_stages_and_states_of_policies():
    model = uj.fit_kbrl([[0.0]], [0], [1.0], [[0.0]], num_actions=1, bandwidth=1)
    solution, stages = model.solve(horizon=3), [("stage", x) for x in (-1, 3, 0.5, NAN)]
    check(lambda stage: solution.value([0.0], stage), {"stage": 2}, stages)

    def action(obs, stage):
        return jnp.where(policy(obs, stage) == -1, NAN, 0)

    policy = uj.policy(uj.init(uj.UCBVI(cells=2), walk(horizon=3), KEY), optimistic=True)
    check(action, {"obs": [0.5], "stage": 2}, [*stages, ("obs", [NAN])])


def test_kde_and_kernels():
    def density(samples, bandwidth, tilt, weight):
        shape = Partial(lambda tilt, weight, u: 3 - weight * u**2 + tilt * u, tilt, weight)
        return uj.kde(samples, bandwidth, kernel=uj.kernels.custom(shape, order=4))

    good = {"samples": [[0.5]], "bandwidth": 0.5, "tilt": 0, "weight": 5}
    changes = [("samples", [[1.5]]), ("bandwidth", 2), ("bandwidth", 0.005)]
    check(density, good, [*changes, ("tilt", 1), ("weight", 3)])


@pytest.mark.slow
def test_specs_and_certified_gains():
    def started(span, constant):
        spec = uj.make_spec(
            num_actions=1, low=0, high=1, span=span, smoothness=(1, 0, constant, 0, 0)
        )
        return jnp.where(uj.init(uj.UCCRL(cells=2), spec, KEY).ok, 0, NAN)

    check(started, {"span": 1, "constant": 1}, [("span", -1), ("span", NAN), ("constant", -1)])

    def bound(total):
        model = {"masses": lambda s, a, x: total * jnp.diff(x), "mean_reward": lambda s, a: s[0]}
        env = walk(**model, smoothness=(1, 0, 1, 0, 0), optimal_gain=0.5)
        return jnp.array(uj.certified_gain(env, 4))

    check(bound, {"total": 1}, [("total", 0.5)])


class Faults:
    def act(self, spec, memory, obs, t, key):
        return jnp.where(t == 7, self.action, 0).astype(jnp.int32)

    def due(self, spec, memory, obs, t):
        return super().due(spec, memory, obs, t) | (t == self.stuck_at)


class Continuing(Faults, uj.UCCRL, kw_only=True):
    action: int = 0
    stuck_at: int = -1


class Episodic(Faults, uj.UCBVI, kw_only=True):
    action: int = 0
    stuck_at: int = -1


@pytest.mark.parametrize("schedule", [*SCHEDULES, "step by step"])
@pytest.mark.parametrize("kind", [Continuing, Episodic])
@pytest.mark.slow
def test_an_action_that_the_problem_lacks_or_a_due_that_stays_fails_the_run(kind, schedule):
    env = walk(horizon=5 if kind.is_episodic else None)

    def run(agent):
        if schedule in SCHEDULES:
            return uj.run(agent, env, KEY, 20, schedule=schedule).state
        state = uj.init(agent, env, KEY)
        for _ in range(20):
            action, state = uj.act(state, [0.5])
            if not state.ok:
                break
            state = uj.update(state, [0.5], action, 0.5, [0.5])
        return state

    assert run(kind(cells=2, action=1)).ok
    for action in (2, -1):
        state = run(kind(cells=2, action=action))
        assert state.status == Status.BAD_ACTION
        assert kind.is_episodic or state.stats.visits.sum() == 7
    stuck = run(kind(cells=2, stuck_at=10))
    assert (stuck.status, stuck.failed_at) == (Status.BAD_PLAN, 10)
