"""Two computations count as the same only if that is certain."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import io_callback

import uccrl_jax as uj
from tests.helpers import walk
from uccrl_jax.core.pytree import static
from uccrl_jax.envs.benchmarks import vortex
from uccrl_jax.sweeps.store.differences import difference
from uccrl_jax.sweeps.sweep import prepare

AGENT, TILT = uj.UCCRL(cells=1), uj.envs.CosineTilt()
NUMBER = jax.ShapeDtypeStruct((), jnp.float32)


def simulator(pay=0.1, callback=jax.pure_callback):
    return walk(step=lambda z, s, a: (s, callback(lambda a: np.float32(pay), NUMBER, a)))


def keys_of(*args, **options):
    return [point["key"] for point in prepare(*args, **options)[0]["points"]]


@pytest.mark.parametrize("callback", [jax.pure_callback, io_callback])
@pytest.mark.slow
def test_a_grid_over_callbacks_runs_each(callback):
    grid = {"env.pay": [0.1, 0.5, 0.9]}
    data = uj.sweep(AGENT, lambda pay: simulator(pay, callback), 1, 100, grid=grid, record=1)
    np.testing.assert_allclose(data.reward.values.ravel(), [10, 50, 90], rtol=1e-6)


@pytest.mark.slow
def test_callbacks_in_a_radius_are_told_apart():
    def learner(width):
        def radius(context):
            return (jax.pure_callback(lambda t: np.float32(width), NUMBER, context.t),) * 2

        return uj.UCCRL(cells=2, radius=radius)

    data = uj.sweep({"a": learner(0.25), "b": learner(0.5)}, TILT, 1, 50, keep_state=True)
    assert [s.stats.model.reward_radius[0, 0] for s in data.state.values.flat] == [0.25, 0.5]


def test_a_folder_with_callbacks_goes_on_only_under_its_version(tmp_path):
    env = simulator(0.5)
    uj.sweep(AGENT, env, 1, 100, record=1, out=tmp_path)
    with pytest.raises(FileExistsError, match="callbacks cannot be compared") as caught:
        uj.sweep(AGENT, simulator(0.9), 2, 100, record=1, out=tmp_path)
    with pytest.raises(FileExistsError, match="not 'mine'"):
        uj.sweep(AGENT, simulator(0.9), 2, 100, record=1, out=tmp_path, version="mine")
    version, work = re.search(r'version="(.*?)"', str(caught.value))[1], []
    options = {"out": tmp_path, "version": version, "progress": lambda done, _: work.append(done)}
    data = uj.sweep(AGENT, env, 2, 100, record=1, **options)
    assert (data.reward.values.ravel().tolist(), work[-1]) == ([50, 50], 100)


def test_shards_with_callbacks_need_a_version(tmp_path):
    env = simulator(0.5)
    with pytest.raises(ValueError, match="name its code"):
        uj.sweep(AGENT, env, 2, 100, out=tmp_path, shard=(1, 2))
    assert not list(tmp_path.iterdir())
    for i in (1, 2):
        uj.sweep(AGENT, env, 2, 100, record=1, out=tmp_path, shard=(i, 2), version="1")
    assert uj.merge(tmp_path).sizes["seed"] == 2


def test_printing_is_no_callback():
    def step(z, s, a):
        jax.debug.print("{}", s)
        jax.debug.callback(print, s)
        return s, 0.5

    first, second = (prepare(AGENT, walk(step=step), 10)[0] for _ in range(2))
    assert (first["version"], difference(first, second)) == (None, None)


class Periodic(uj.UCCRL, kw_only=True):
    period: int = static(default=10)
    unread: str = static(default="")

    def plan(self, spec, memory, stats, t, key):
        memory, stats, summary = super().plan(spec, memory, stats, t, key)
        return memory._replace(budget=memory.budget * 0), stats, summary

    def due(self, spec, memory, obs, t):
        return memory.budget[0] <= -self.period


@pytest.mark.slow
def test_a_setting_that_only_due_reads():
    data = uj.sweep(Periodic(cells=1), TILT, 1, 100, grid={"agent.period": [10, 25]}, record=1)
    assert data.episodes.values.ravel().tolist() == [9, 3]
    assert len(set(keys_of(Periodic(), TILT, 100, grid={"agent.unread": ["a", "b"]}))) == 2


@pytest.mark.slow
def test_an_edit_to_a_users_method_or_global_makes_another_experiment(monkeypatch):
    width = 1.0
    agent = uj.UCCRL(radius=jax.tree_util.Partial(lambda context: (width, width)))
    before = keys_of([agent, Periodic()], TILT, 100)
    assert keys_of([agent, Periodic()], TILT, 100) == before
    width = 2.0
    monkeypatch.setattr(Periodic, "due", lambda self, spec, memory, obs, t: memory.budget[0] < -3)
    assert not set(keys_of([agent, Periodic()], TILT, 100)) & set(before)


@pytest.mark.parametrize(
    ("owner", "method", "edit"),
    [
        (uj.KernelUCRL, "allowance", lambda self, visits: visits),
        (uj.envs.Vortex, "reset", lambda self, key: jnp.zeros(2)),
        (vortex, "GOAL", np.float32([0.3, 0.7])),
    ],
)
def test_an_edit_to_the_package_makes_another_experiment(owner, method, edit, monkeypatch):
    old, same = (prepare(uj.KernelUCRL(), uj.envs.Vortex(), 1000)[0] for _ in range(2))
    assert difference(old, same) is None
    monkeypatch.setattr(owner, method, edit)
    new = prepare(uj.KernelUCRL(), uj.envs.Vortex(), 1000)[0]
    assert re.search("KernelUCRL or Vortex has been edited", difference(old, new))
    new["traced_by"][0] = "9.0"  # a later release may rearrange its code
    assert difference(old, new) is None


@pytest.mark.parametrize(
    ("mode", "value"), [(jax.threefry_partitionable, False), (jax.default_prng_impl, "rbg")]
)
@pytest.mark.slow
def test_options_that_change_what_a_seed_means(mode, value, tmp_path):
    usual = uj.sweep(AGENT, TILT, 1, 1000, out=tmp_path)
    with mode(value):
        with pytest.raises(FileExistsError, match=f"seeds were drawn with {mode.name}="):
            uj.sweep(AGENT, TILT, 2, 1000, out=tmp_path)
        other, alone = uj.sweep(AGENT, TILT, 2, 1000), uj.run(AGENT, TILT, jax.random.key(1), 1000)
        uj.check_env(TILT, steps=10)
    np.testing.assert_array_equal(other.reward[0, 1], alone.reward)
    assert (other.reward != usual.reward).any()
