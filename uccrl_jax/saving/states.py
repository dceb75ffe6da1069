"""`save`, `load_state` and `load_policy`."""

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from uccrl_jax import envs
from uccrl_jax.agents.base import Agent
from uccrl_jax.core import checks
from uccrl_jax.core.compiler import modes
from uccrl_jax.core.compiler.programs import reread_user_code
from uccrl_jax.core.random import fixed_key
from uccrl_jax.engine.learner import Learner
from uccrl_jax.engine.policies import Policy
from uccrl_jax.engine.state import LearnerState, State
from uccrl_jax.envs.base import Env
from uccrl_jax.envs.from_functions import Continuing
from uccrl_jax.envs.spec import Spec
from uccrl_jax.saving import archive
from uccrl_jax.saving.archive import Json
from uccrl_jax.saving.trees import MisfitError, MissingModelError, Reader, Writer
from uccrl_jax.sweeps.store.differences import describe_revision

_STOCK: dict[str, type[Env]] = {**envs.BY_NAME, "tabular": envs.Tabular, "make-env": Continuing}
_ENVS = {name: kind for name, kind in _STOCK.items() if kind.ended is Env.ended}
"""The environments whose state is one array, and so loads without an instance.

The state of a task that ends is a record, whose layout comes from its `reset`.
"""

_OUTLINED = "live", "memory", "stats", "env_state"
"""Fields whose layout comes from `init` or `reset`. Only their arrays are stored."""


def save(path: str | os.PathLike[str], state: LearnerState | Policy) -> None:
    """Write a state or a policy to one file, for `load_state` or `load_policy` to read.

    The file holds settings and arrays, and no code or pickle. It is a zip archive, whose arrays
    `numpy.load` reads too, and it carries a SHA-256 of all its bytes. An existing file is replaced
    in one step, so a crash leaves either the old one or the new.

    Args:
        path: the file's name, such as `"state.npz"`. No suffix is added.
        state: `result.state`, a state from `init`, `act` or `update`, or what `policy` returns. It
            may be a batch from `jax.vmap`, but cannot be saved inside `jax.jit` or `jax.vmap`.
    """
    checks.instance("path", path, str | os.PathLike, '"state.npz"')  # type: ignore[arg-type]
    if not isinstance(state, Policy):
        checks.instance("state", state, LearnerState, "result.state or policy(result.state)")
    if checks.is_traced(state):
        raise TypeError("state is traced: return it from jit or vmap, and save it outside")
    batch = np.shape(state.t)
    if any(np.shape(x)[: len(batch)] != batch for x in jax.tree.leaves(state)):
        raise ValueError(f"only part of state is a batch of shape {batch}: vmap with out_axes=0")
    writer, values = Writer(), {one.name: getattr(state, one.name) for one in state.settings()}
    header: dict[str, Json] = {"holds": "policy" if isinstance(state, Policy) else "state"}
    header["revision"] = state.agent.revision
    if kind := values.pop("env_type", None):
        header["env"] = {"name": _name(kind), "revision": kind.revision}
    header["fields"] = {
        name: (writer.leaves if name in _OUTLINED else writer.value)(name, value)
        for name, value in values.items()
    }
    archive.write(Path(path).expanduser(), header, writer.arrays)


def load_state(
    path: str | os.PathLike[str],
    *,
    agent: Agent | None = None,
    env: Env | None = None,
    any_revision: bool = False,
) -> LearnerState:
    """Read a state that `save` wrote, in this release or an earlier one.

    A run resumed from it is the same to the bit as one resumed from the original, on the same
    device and version of JAX, and with `jax_enable_x64` as it was. Loading imports and runs nothing
    that the file names, so you supply whatever code was your own.

    Args:
        path: the file.
        agent: needed if the learner, or a function or kernel among its settings, is your own. Pass
            such a learner. It supplies only the code: the settings come from the file, and so do
            the parameters of a `jax.tree_util.Partial`.
        env: needed to `resume` in a task that ends, a gymnax environment or your own subclass of
            `Env`. Without it, only the learner's part of such a state is loaded, which serves
            `learned`, `policy`, `act` and `update`.
        any_revision: open the file even if its learner or environment now has another `revision`,
            which means that its numbers have changed. Use this only to look at the state, since
            resuming it would mix two algorithms.

    Returns:
        The state, or the batch of states, that was saved.

    Raises:
        ValueError: the file is damaged, was not written by `save`, is in a later format, holds a
            policy, is of another revision, or does not fit `agent` or `env`.
    """
    if env is not None:
        checks.instance("env", env, Env, "envs.CosineTilt() or make_env(...)")
    any_revision = checks.flag("any_revision", any_revision)

    def check_revision(name: str, old: int, new: int) -> None:
        if old != new and not any_revision:
            raise ValueError(
                f"{path} cannot be resumed: {describe_revision(name, old, new)}. To look at it, "
                "pass any_revision=True"
            )

    with _opened(path, "state", agent) as (header, reader, learner):
        check_revision(type(learner).__name__, header["revision"], learner.revision)
        saved = header.get("env")
        kind = saved and (_ENVS.get(saved["name"]) if env is None else type(env))
        if kind is None:
            return _rebuilt(LearnerState, header, reader, agent=learner)
        if _name(kind) != saved["name"]:
            raise MisfitError(f"its run was in {saved['name']}, not {_name(kind)}")
        check_revision(kind.__name__, saved["revision"], kind.revision)
        outline = np.zeros(1)  # a stock environment's state is one array
        if env is not None and kind not in _ENVS.values():
            outline = jax.eval_shape(lambda: env.reset(fixed_key()))
        env_state = reader.leaves("env_state", header["fields"]["env_state"], outline)
        return _rebuilt(State, header, reader, agent=learner, env_type=kind, env_state=env_state)


def load_policy(path: str | os.PathLike[str], *, agent: Agent | None = None) -> Policy:
    """Read a policy that `save` wrote, in this release or an earlier one.

    The policy acts as the original did, and works under `jax.jit`. If its learner now has another
    `revision`, it opens with a warning.

    Args:
        path: the file.
        agent: needed if the learner, or a function or kernel among its settings, is your own. As in
            `load_state`, it supplies only the code.

    Returns:
        The policy, which is called like one that `policy` returns.

    Raises:
        ValueError: the file is damaged, was not written by `save`, is in a later format, holds a
            state, or does not fit `agent`.
    """
    with _opened(path, "policy", agent) as (header, reader, learner):
        policy = _rebuilt(Policy, header, reader, agent=learner)
    if header["revision"] != learner.revision:
        change = describe_revision(type(learner).__name__, header["revision"], learner.revision)
        message = f"{path} may not act as it did when it was saved: {change}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return policy


@contextlib.contextmanager
def _opened(
    path: str | os.PathLike[str], wanted: str, agent: Agent | None
) -> Iterator[tuple[Json, Reader, Agent]]:
    """A file's header, arrays and learner. What does not fit becomes an error that names it."""
    if agent is not None:
        checks.instance("agent", agent, Agent, "UCCRLKD()")
    reread_user_code()
    header, arrays = archive.read(Path(path).expanduser())
    if (held := header["holds"]) != wanted:
        raise ValueError(f"{path} holds a {held}, not a {wanted}: use load_{held}")
    try:
        with modes.without_debugging():
            learner = (reader := Reader(arrays)).value("agent", header["fields"]["agent"], agent)
            if agent is not None and type(agent) is not type(learner):
                raise MisfitError(f"agent was a {type(learner).__name__}, not {agent!r}")
            yield header, reader, learner
    except MissingModelError as error:
        raise ValueError(
            f"{path} holds no code, and its {error}: pass a learner that has it, as agent="
        ) from None
    except MisfitError as error:
        raise ValueError(
            f"{path}, from uccrl-jax {header['version']}, does not fit: {error}"
        ) from None


def _rebuilt(kind: type, header: Json, reader: Reader, **known: Any) -> Any:
    entries = header["fields"]
    names = [one.name for one in dataclasses.fields(kind) if one.name in entries.keys() - known]
    plain = [name for name in names if name not in _OUTLINED]
    fields = known | {name: reader.value(name, entries[name]) for name in plain}
    batch = np.shape(fields["t"])

    def one_of_batch(x: jax.Array) -> jax.ShapeDtypeStruct:
        kind = jax.typeof(x)
        return jax.ShapeDtypeStruct(kind.shape[len(batch) :], kind.dtype, weak_type=kind.weak_type)

    def init(agent: Agent, spec: Spec) -> tuple[object, object]:
        return Learner.of(agent, spec).init(fixed_key())

    def fits(saved: jax.Array, like: jax.ShapeDtypeStruct) -> bool:
        return (saved.shape, saved.dtype) == ((*batch, *like.shape), like.dtype)

    shapes = jax.tree.map(one_of_batch, (fields["agent"], fields["spec"]))
    memory, stats = jax.eval_shape(init, *shapes)
    for name in set(names) - set(plain):
        fields[name] = reader.leaves(
            name, entries[name], stats if name == "stats" else memory, fits
        )
    return kind(**fields)


def _name(kind: type[Env]) -> str:
    return next((name for name, stock in _ENVS.items() if stock is kind), kind.__name__)
