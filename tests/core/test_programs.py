"""Compiled programs follow users' code, are shared when equal, and are freed."""

import copy
import functools
import gc
import itertools
import pickle
import random
import weakref
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import uccrl_jax as uj
from tests.helpers import compilations, walk
from uccrl_jax.core.compiler import programs
from uccrl_jax.core.compiler.signature import signature

KEY, TILT = jax.random.key(0), uj.envs.CosineTilt()
NUMBER = jax.ShapeDtypeStruct((), jnp.float32)


def reward_of(env):
    return jax.jit(lambda env: env.step(0.0, jnp.zeros(1), 0)[1])(env)


@pytest.mark.slow
def test_a_partial_sees_a_changed_global_and_compiles_only_then():
    def radius(context, width):
        return factor * width, width

    def found(width):
        agent = uj.UCCRL(cells=2, radius=Partial(radius, width=width))
        ran = uj.run(agent, TILT, KEY, 10).state
        stepped = uj.act(uj.init(agent, TILT, KEY), [0.5])[1]
        return [float(s.stats.model.reward_radius[0, 0]) for s in (ran, stepped)]

    factor = 1.0
    assert found(0.5) == [0.5, 0.5]
    factor = 3.0
    assert found(0.5) == [1.5, 1.5]
    factor = 1.0
    with compilations() as seen:
        assert found(0.25) == [0.25, 0.25]
    assert not seen


def test_a_subclass_sees_a_changed_global():
    class Paying(uj.envs.CosineTilt):
        optimal_gain = 0.5

        def step(self, noise, state, action, t=0):
            return state, jnp.asarray(table)[0]

    table, agent = np.float32([0.25]), uj.UCCRL(cells=1)
    first = uj.run(agent, Paying(), KEY, 100, record=1)
    table[0] = 0.5
    rest = uj.resume(first.state, Paying(), 100, record=1)
    assert (first.reward[-1], rest.reward[-1]) == (25, 75)


def test_kernels_and_metrics_see_a_changed_global():
    def shape(height, u):
        return height * (1 - u * u) ** power

    def metric(weight, x, y):
        return weight * jnp.abs(x - y).sum() ** power

    def found():
        density = uj.kde([[0.5]], 0.5, kernel=uj.kernels.custom(Partial(shape, 1.0)), bins=9)[4]
        batch = [[0.0], [2.0]], [0, 0], [0.0, 1.0], [[0.0], [0.0]]
        model = uj.fit_kbrl(*batch, num_actions=1, bandwidth=2, metric=Partial(metric, 1.0))
        return density, model.solve(horizon=1).value([0.0])

    power = 1
    np.testing.assert_allclose(found(), [2 * 3 / 4, 1 / (1 + np.exp(0.5))], rtol=1e-5)
    power = 2
    np.testing.assert_allclose(found(), [2 * 15 / 16, 1 / (1 + np.exp(2))], rtol=1e-5)


def test_masses_that_read_a_changed_array_are_refused():
    powers = np.float32([1, 1])
    env = walk(
        masses=lambda s, a, x: jnp.diff(x ** jnp.asarray(powers)[a]),
        mean_reward=lambda s, a: 0.5,
        optimal_gain=0.5,
    )
    powers[1] = 2
    with pytest.raises(ValueError, match="masses has changed"):
        uj.run(uj.UCCRL(cells=2), env, KEY, 10, diagnostics=True)


GENERATOR, COUNTER = np.random.default_rng(0), itertools.count()


def rare_event():
    return float(GENERATOR.random() < 0.1)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["plain", "jitted"])
@pytest.mark.parametrize(
    "step",
    [
        lambda z, s, a: (s, np.random.rand()),
        lambda z, s, a: (s, float(np.random.rand() < 0.1)),
        lambda z, s, a: (s, float(random.random() < 0.1)),
        lambda z, s, a: (s, float(GENERATOR.integers(2))),
        lambda z, s, a: (s + np.random.default_rng().random(1, np.float32), 0.5),
        lambda z, s, a: (s, 1 / (1 + next(COUNTER))),
        lambda z, s, a: (s, rare_event()),
        lambda z, s, a, g=GENERATOR: (s, float(g.random() < 0.1)),
        functools.partial(lambda g, z, s, a: (s, float(g.random() < 0.1)), GENERATOR),
    ],
)
def test_a_draw_that_would_be_frozen_is_refused(step, wrap):
    np.random.seed(0), random.seed(0)
    with pytest.raises(ValueError, match="step computes something else each time"):
        walk(step=wrap(step))


@pytest.mark.slow
def test_a_draw_in_a_subclass_or_a_radius_is_refused():
    class Drawing(uj.Env):
        spec = property(lambda self: uj.make_spec(num_actions=1, low=0, high=1))

        def reset(self, key):
            return jnp.zeros(1)

        def step(self, noise, state, action, t=0):
            return state, jnp.float32(rare_event())

    np.random.seed(0)
    drawing = uj.UCCRL(cells=2, radius=lambda context: (float(np.random.rand() < 0.1), 1.0))
    for call in (
        functools.partial(uj.check_env, Drawing()),
        functools.partial(uj.run, uj.Uniform(), Drawing(), KEY, 10),
        functools.partial(uj.sweep, drawing, TILT, 1, 10),
    ):
        with pytest.raises(ValueError, match="computes something else each time"):
            call()


def test_a_seeded_table_is_no_draw():
    env = walk(step=lambda z, s, a: (s, np.random.default_rng(0).random()))
    assert reward_of(env) == np.float32(np.random.default_rng(0).random())


@pytest.mark.parametrize("shape", [(), (4096,)])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda f: f,
        jax.jit,
        lambda f: lambda z, s, a: jax.lax.cond(a == 0, jax.jit(f), jax.jit(f), z, s, a),
    ],
    ids=["plain", "jitted", "in a branch"],
)
def test_later_changes_to_an_array_do_not_reach_an_environment(wrap, shape):
    table = np.full(shape, 0.25, np.float32)
    step = wrap(lambda z, s, a: (s, (s[0] + table).max()))
    before = walk(step=step)
    table[...] = 0.5
    assert (reward_of(before), reward_of(walk(step=step))) == (0.25, 0.5)


def test_a_jitted_step_sees_the_present_globals():
    step, rewards = jax.jit(lambda z, s, a: (s, pay)), []
    for pay in (0.25, 0.5):  # noqa: B007
        rewards.append(reward_of(walk(step=step)))
    assert rewards == [0.25, 0.5]


def test_equal_programs_are_shared_and_callbacks_are_not():
    def plain(pay):
        model = {"masses": lambda s, a, x: jnp.diff(x), "mean_reward": lambda s, a: pay}
        return walk(step=lambda z, s, a: (s, jax.nn.relu(pay + 0 * z)), optimal_gain=0.5, **model)

    def calling(pay):
        return walk(step=lambda z, s, a: (s, jax.pure_callback(lambda: np.float32(pay), NUMBER)))

    def total(env):
        return uj.run(uj.UCCRL(cells=1), env, KEY, 100, record=1).reward.item()

    assert total(plain(0.25)) == 25
    with compilations() as seen:
        assert total(plain(0.25)) == 25
    assert not seen
    assert len({jax.tree.structure(calling(pay)) for pay in (0.25, 0.5)}) == 2


def test_what_holds_a_traced_function_can_be_copied_and_pickled():
    batch = [[0.0], [1.0]], [0, 0], [0.0, 1.0], [[1.0], [0.0]]
    model = uj.fit_kbrl(*batch, num_actions=1, bandwidth=1, profile=Partial(triangle, 2.0))
    solution = model.solve(discount=0.5)
    for twin in (copy.deepcopy(solution), pickle.loads(pickle.dumps(solution))):
        assert twin.value([0.25]) == solution.value([0.25])


def triangle(width, z):
    return jnp.maximum(width - z, 0)


def test_signatures_tell_apart_what_prints_the_same():
    def read(function):
        return signature(jax.make_jaxpr(function)(np.float32(1)))

    def nested(table):
        return read(jax.jit(lambda x: x * table))

    def calling(x):
        return jax.pure_callback(lambda x: x, NUMBER, x)

    assert read(lambda x: x * 0.0) != read(lambda x: x * -0.0)
    assert read(lambda x: x - 2 * x) != read(lambda x: 2 * x - x)
    assert nested(np.ones(9, "f")) == nested(np.ones(9, "f")) != nested(np.zeros(9, "f"))
    assert read(lambda x: calling(x)) == read(lambda x: calling(x))
    assert (read(calling).calls_out, read(jax.nn.softplus).calls_out) == (True, False)


def test_past_the_limit_the_program_that_has_waited_longest_goes(monkeypatch):
    monkeypatch.setattr(programs, "_programs", type(programs._programs)())
    monkeypatch.setattr(programs, "MOST_KEPT", 2)
    double = programs.compiled()(lambda x: 2 * x)
    found = [weakref.ref(double.jitted(np.zeros(size))) for size in (1, 2, 1, 3)]
    assert [ref() is None for ref in found] == [False, True, False, False]


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="it counts Linux's memory maps")
@pytest.mark.slow
@pytest.mark.usefixtures("quick_collections")
def test_old_programs_are_freed(monkeypatch):
    def maps():
        gc.collect()
        return Path("/proc/self/maps").read_text().count("\n")

    monkeypatch.setattr(programs, "_programs", type(programs._programs)())
    monkeypatch.setattr(programs, "FEWEST_KEPT", 2)
    monkeypatch.setattr(programs, "_is_crowded", lambda: True)
    counts, first = [maps()], None
    for pay in (0.125, 0.25, 0.375, 0.625):
        env = walk(step=lambda z, s, a, pay=pay: (s, pay))
        assert uj.sweep(uj.UCCRL(cells=1), env, 1, 8, record=1).reward.item() == 8 * pay
        first = first or weakref.ref(next(reversed(programs._programs.values())))
        counts.append(maps())
    assert first() is None
    assert counts[4] - counts[2] < 100  # each program holds hundreds
