import enum
import json
import os
import pickle
import subprocess
import sys
import typing
import zipfile

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import uccrl_jax as uj
from tests import saved
from tests.helpers import assert_same_bits, keys
from uccrl_jax.agents import BY_NAME
from uccrl_jax.core.random import as_numbers
from uccrl_jax.engine.state import State
from uccrl_jax.saving import archive, states
from uccrl_jax.saving.trees import CLASSES

POLICY = saved.FOLDER / "policy.npz"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "mine.npz"


def assert_same(a, b):
    assert jax.tree.structure(a) == jax.tree.structure(b)
    assert jax.tree.leaves(jax.tree.map(jax.typeof, a)) == [*map(jax.typeof, jax.tree.leaves(b))]
    assert_same_bits(*jax.tree.map(as_numbers, (a, b)))


@pytest.mark.parametrize("name", saved.LEARNERS)
def test_files_of_format_1_open_whole(name):
    state = saved.load(name)
    assert (type(state.agent), state.t) == (type(saved.LEARNERS[name]), saved.STEPS)
    assert state.spec == saved.spec(state.spec.horizon)
    with np.load(saved.FOLDER / f"{name}.npz") as arrays:
        for at, leaf in jax.tree.leaves_with_path((state.memory, state.stats)):
            stored = arrays[["live", "stats"][at[0].idx] + jax.tree_util.keystr(at[1:])]
            np.testing.assert_array_equal(leaf, stored, strict=True)


def test_every_stock_learner_has_such_a_file():
    kinds = {type(agent) for agent in saved.LEARNERS.values()}
    assert set(BY_NAME.values()) - kinds == {uj.FixedPolicy}


def test_files_can_name_every_record_in_a_state():
    hints = [field.type for field in State.settings()]
    kinds = {kind for hint in hints for kind in typing.get_args(hint) or [hint]}
    assert {kind for kind in kinds if hasattr(kind, "_fields")} <= set(CLASSES.values())


def test_a_policy_acts_the_same_also_under_jit(path):
    uj.save(path, uj.load_policy(POLICY))
    policy, obs = uj.load_policy(path), np.float32([[101], [119], [121], [140]])
    assert policy(obs).tolist() == jax.jit(policy)(obs).tolist() == [0, 0, 1, 1]


@pytest.mark.slow
def test_a_run_goes_on_to_the_same_bits_in_a_new_process(path):
    env = uj.envs.CosineTilt()
    state = uj.run(uj.OptimisticQ(cells=4), env, jax.random.key(3), 300, record=1).state
    uj.save(path, state)
    script = (
        "import sys, uccrl_jax as uj;"
        "state = uj.resume(uj.load_state(sys.argv[1]), uj.envs.CosineTilt(), 200, record=1).state;"
        "uj.save(sys.argv[1], state)"
    )
    cache = {"JAX_COMPILATION_CACHE_DIR": jax.config.jax_compilation_cache_dir}
    subprocess.run([sys.executable, "-c", script, path], check=True, env=os.environ | cache)
    assert_same(uj.load_state(path), uj.resume(state, env, 200, record=1).state)


def test_a_run_with_diagnostics_opens():
    state = saved.load("run")
    assert (state.env_type, state.t, state.stats.visits.sum()) == (uj.envs.CosineTilt, 50, 50)
    assert state.diagnostics.visits.sum() == state.diagnostics.start - 1


class Mode(enum.IntEnum):
    SLOW, FAST = 1, 2


class Table(typing.NamedTuple):
    values: jax.Array
    key: jax.Array


class Mine(uj.Agent):
    inner: uj.Agent
    shape: object
    rate: float = 0.1
    count: int = 3
    size: int = uj.static(default=2)
    mode: Mode = uj.static(default=Mode.SLOW)

    def init(self, spec, key):
        return {"table": Table(jnp.full(self.size, self.shape(self.rate), jnp.bfloat16), key)}


def scaled(factor, x):
    return factor * x


def mine(factor=1.0, **settings):
    return Mine(uj.OptimisticQ(), Partial(scaled, factor), **settings)


@pytest.fixture(scope="module")
def batch():
    def start(key, rate):
        agent = mine(2.0, rate=rate, size=np.int64(5))
        return uj.init(agent, saved.spec(), key)

    return jax.vmap(start)(keys(3), np.float32([0.1, 0.2, 0.3]))


def test_a_batch_of_an_own_learner_takes_only_code_from_the_one_given(path, batch):
    uj.save(path, batch)
    assert_same(uj.load_state(path, agent=mine()), batch)


def test_an_own_learner_must_be_given_and_fit(path, batch, monkeypatch):
    uj.save(path, batch)
    with pytest.raises(ValueError, match=r"mine\.npz holds no code, and its agent is a Mine"):
        uj.load_state(path)
    with pytest.raises(ValueError, match="agent was a Mine, not a UCCRL"):
        uj.load_state(path, agent=uj.UCCRL())
    with pytest.raises(ValueError, match=r"an extra agent\.shape"):
        uj.load_state(path, agent=Mine(uj.OptimisticQ(), abs))
    with pytest.warns(RuntimeWarning, match="mode was saved as <Mode.SLOW"):
        uj.load_state(path, agent=mine(mode=Mode.FAST))
    monkeypatch.setattr(Mine, "init", lambda self, spec, key: {"table": Table(jnp.ones(5), key)})
    with pytest.raises(ValueError, match=r"values was bfloat16\[3, 5\], and is now float32\[5\]"):
        uj.load_state(path, agent=mine())


@pytest.mark.parametrize("name", sorted(set(uj.kernels.__all__) - {"Kernel", "custom"}))
def test_every_stock_kernel_loads_without_a_learner(name, path):
    state, kernel = saved.load("uccrl-kd"), getattr(uj.kernels, name)(4)
    uj.save(path, state._replace(agent=state.agent._replace(kernel=kernel)))
    assert uj.load_state(path).agent.kernel == kernel


def test_a_stock_kernel_cannot_stand_in_for_an_own_one(path):
    state, own = saved.load("uccrl-kd"), uj.kernels.custom(lambda u: 1 - abs(u))
    uj.save(path, state._replace(agent=state.agent._replace(kernel=own)))
    with pytest.raises(ValueError, match=r"agent\.kernel is a function of your own"):
        uj.load_state(path, agent=state.agent)


def test_what_is_loaded_runs_the_code_as_it_is_now(path):
    class Constant(uj.Agent):
        def init(self, spec, key):
            return None

        def greedy(self, spec, memory, obs, t, key):
            return jnp.int32(action)

    action = 0
    uj.save(path, policy := uj.load_policy(POLICY)._replace(agent=Constant(), memory=None))
    assert policy([120]) == 0
    action = 1
    assert uj.load_policy(path, agent=Constant())([120]) == 1


class Clock(uj.Env):
    spec = property(lambda self: saved.spec())

    def reset(self, key):
        return {"x": jnp.array([120.0]), "ticks": 0}

    def observe(self, state):
        return state["x"]

    def step(self, noise, state, action, t):
        return {"x": state["x"], "ticks": state["ticks"] + 1.5}, jnp.float32(0)


def test_an_own_environment_gives_its_state_a_layout(path):
    state = uj.run(uj.Uniform(), Clock(), jax.random.key(0), 4, record=1).state
    uj.save(path, state)
    assert_same(uj.load_state(path, env=Clock()), state)
    assert not hasattr(uj.load_state(path), "env_state")
    with pytest.raises(ValueError, match="its run was in Clock, not cosine-tilt"):
        uj.load_state(path, env=uj.envs.CosineTilt())


@pytest.mark.parametrize("kind", [uj.UCCRL, uj.envs.CosineTilt])
def test_a_state_of_another_revision_opens_only_on_request(path, kind, monkeypatch):
    uj.save(path, saved.load("run"))
    monkeypatch.setattr(kind, "revision", 99)
    with pytest.raises(
        ValueError, match=rf"mine\.npz cannot be resumed: .* {kind.__name__} .* to 99"
    ):
        uj.load_state(path)
    assert uj.load_state(path, any_revision=True).t == 50


def test_a_policy_of_another_revision_warns(monkeypatch):
    monkeypatch.setattr(uj.UCCRL, "revision", 99)
    with pytest.warns(RuntimeWarning, match="from revision 1 to 99"):
        uj.load_policy(POLICY)


def test_a_flipped_bit_or_a_cut_anywhere_is_refused_by_name(path):
    whole = POLICY.read_bytes()
    for i in range(0, len(whole), 7):
        for damaged in (whole[:i], whole[:i] + bytes([whole[i] ^ 1 << i % 8]) + whole[i + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match=r"mine\.npz .* damaged"):
                uj.load_policy(path)


def test_foreign_files_are_refused_by_name(path):
    for write in (lambda: np.savez(path, t=1), lambda: path.write_bytes(pickle.dumps([1] * 99))):
        write()
        with pytest.raises(ValueError, match=r"mine\.npz was not written by `save`"):
            uj.load_policy(path)
    with pytest.raises(ValueError, match="holds a policy, not a state: use load_policy"):
        uj.load_state(POLICY)


def test_each_loader_points_to_the_right_one(tmp_path):
    with pytest.raises(ValueError, match=r"written by `save`.*`load_state` or `load_policy`"):
        uj.load(POLICY)
    with pytest.raises(IsADirectoryError, match="a sweep open with `load`"):
        uj.load_state(tmp_path)


def test_a_path_may_start_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    uj.save("~/mine.npz", policy := uj.load_policy(POLICY))
    assert (tmp_path / "mine.npz").exists()
    assert_same(uj.load_policy("~/mine.npz"), policy)


@pytest.mark.parametrize(("name", "kind"), uj.envs.BY_NAME.items())
def test_a_benchmark_loads_without_an_instance_just_if_its_state_is_one_array(name, kind):
    is_array = isinstance(jax.eval_shape(kind().reset, jax.random.key(0)), jax.ShapeDtypeStruct)
    assert (name in states._ENVS) == is_array
    assert states._name(kind) == (name if is_array else kind.__name__)  # as files have it


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 2', "has format 2, .* upgrade"),
        ('"uccrl"', '"os.system"', "agent is a 'os.system', which this version lacks"),
        ('"doubling"', '"tripling"', "a setting tripling, which UCCRL lacks"),
    ],
)
def test_a_file_from_a_later_version_is_refused(path, old, new, message):
    header, arrays = archive.read(POLICY)
    archive.write(path, json.loads(json.dumps(header).replace(old, new)), arrays)
    with pytest.raises(ValueError, match=message):
        uj.load_policy(path)


def test_a_setting_added_since_takes_its_default(path):
    header, arrays = archive.read(POLICY)
    del header["fields"]["agent"]["fields"]["delta"]
    archive.write(path, header, arrays)
    assert uj.load_policy(path).agent.delta == np.float32(0.05)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    uj.save(path, policy := uj.load_policy(POLICY))
    before = path.read_bytes()
    with pytest.raises(TypeError, match="state is traced"):
        jax.eval_shape(lambda policy: uj.save(path, policy), policy)
    with pytest.raises(TypeError, match=r"result\.state"):
        uj.save(path, uj.UCCRL())
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match=r"mine\.npz: No space"):
        uj.save(path, saved.load("uniform"))
    assert [x.read_bytes() for x in path.parent.iterdir()] == [before]
    assert zipfile.ZipFile(path).testzip() is None
