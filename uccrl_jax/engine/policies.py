"""The policy that a learner has learned, and its average reward."""

import functools
from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from uccrl_jax.agents.base import Agent
from uccrl_jax.agents.reference import FixedPolicy, follow
from uccrl_jax.core import checks, reprs
from uccrl_jax.core.compiler import modes
from uccrl_jax.core.compiler.functions import check_callable
from uccrl_jax.core.compiler.programs import compiled, reread_user_code
from uccrl_jax.core.compiler.staging import split_off_draws
from uccrl_jax.core.compiler.traced import Traced, trace
from uccrl_jax.core.pytree import Pytree, Scalar, static
from uccrl_jax.core.random import fixed_key, typed_key
from uccrl_jax.core.status import FATAL, Status
from uccrl_jax.engine import learning
from uccrl_jax.engine.learner import Learner
from uccrl_jax.engine.run import run
from uccrl_jax.engine.state import LearnerState
from uccrl_jax.envs.actions import FiniteActions
from uccrl_jax.envs.base import Env, spec_outline
from uccrl_jax.envs.spec import Spec


class Policy(Pytree):
    """A learned policy, as `policy` returns it: call it as `policy(obs, stage=None, key=None)`.

    It maps states `[..., d]`, in the environment's units, to the indices `[...]` of actions. With a
    box of actions it gives vectors `[..., k]`. A state outside the box acts as the nearest cell.

    With a horizon it needs the `stage`, which is the number of steps already taken in the episode.
    A stochastic policy, such as that of `Uniform`, needs a `key`, and draws anew for each state.

    A state of NaN or a bad stage raises a `ValueError`. Under `jit` it gives the action −1 instead,
    or NaN with a box of actions.
    """

    agent: Agent
    spec: Spec
    memory: chex.ArrayTree
    t: jax.Array  # the steps that it has learned from
    is_greedy: bool = static()

    __eq__, __hash__ = object.__eq__, object.__hash__  # as a function's, which `jax.jit` needs

    def __call__(
        self, obs: ArrayLike, stage: Scalar | None = None, key: chex.PRNGKey | None = None
    ) -> jax.Array:
        x, horizon = checks.array("obs", obs), self.spec.horizon
        if x.shape[-1:] != (self.spec.dim,):
            raise ValueError(f"obs must have shape [..., {self.spec.dim}], got {x.shape}")
        if stage is not None and np.shape(stage):
            raise ValueError("stage must be one number: use jax.vmap for several")
        if not checks.is_traced(x) and np.isnan(x).any():
            raise ValueError("obs is NaN")
        key = None if key is None else typed_key(key)
        return _act(self, x, *checks.index("stage", stage if horizon else 0, horizon or 1), key)

    def _summary(self) -> str:
        learned = {"agent": self.agent, **reprs.batch(self.t), "steps": reprs.typical(self.t)}
        return reprs.call("Policy", **learned, optimistic=not self.is_greedy, spec=self.spec)


@compiled()
def _act(
    policy: Policy,
    obs: chex.Array,
    stage: chex.Array,
    is_stage: chex.Array,
    key: chex.PRNGKey | None,
) -> jax.Array:
    learner, spec = Learner.of(policy.agent, policy.spec), policy.spec
    choose = learner.greedy if policy.is_greedy else learner.act
    t = policy.t - policy.t % (spec.horizon or 1) + stage

    def one(key: chex.PRNGKey, x: jax.Array) -> jax.Array:
        action = choose(policy.memory, learner.perceive(policy.memory, x), t, key)
        return jnp.where(is_stage & ~jnp.isnan(x).any(), action, spec.actions.invalid())

    states = jnp.reshape(obs, (-1, spec.dim))
    if key is None or policy.agent.draws_only_for_ties:
        some_state = jnp.zeros(spec.dim, jnp.float32)
        if (
            not policy.agent.draws_only_for_ties
            and split_off_draws(one, fixed_key(), some_state).num_drawn
        ):
            raise ValueError(
                f"this policy of {type(policy.agent).__name__} draws at random: give it a key, as "
                "in policy(obs, key=key)"
            )
        actions = jax.vmap(one, (None, 0))(fixed_key(), states)
    else:
        keys = key[None] if obs.ndim == 1 else jax.random.split(key, len(states))
        actions = jax.vmap(one)(keys, states)
    return actions.reshape((*obs.shape[:-1], *actions.shape[1:]))


def policy(state: LearnerState, optimistic: bool = False) -> Policy:
    """Return the policy that a learner has learned, as a function from states to actions.

    Args:
        state: `result.state`, or the state of your own loop. For a batch, use `jax.vmap`.
        optimistic: if False, the policy is greedy: a learner that plans does so on its estimates
            alone, among the actions that it has tried. If True, it is the policy now being played,
            which still explores.

    Returns:
        A function that `evaluate`, `episode_returns`, `save` and `jax.jit` take.
    """
    learning.check_state(state)
    reread_user_code()
    is_greedy = not checks.flag("optimistic", optimistic)
    memory = _exploit(state) if is_greedy else state.memory
    # The span only guides planning, and NaN, for unknown, would pass for a bad setting.
    return Policy(state.agent, state.spec._replace(span=None), memory, state.clock, is_greedy)


@compiled()
def _exploit(state: LearnerState) -> chex.ArrayTree:
    learner = Learner.of(state.agent, state.spec)
    memory = learner.exploit(state.memory, state.stats, state.clock)
    seen = learner.some_transition(memory).seen
    learner.greedy(memory, seen, state.clock, fixed_key())  # refuses a learner that has none
    return memory


def evaluate(
    policy: Callable[..., ArrayLike], env: Env, key: chex.PRNGKey, steps: int
) -> jax.Array:
    """Return a policy's average reward per step, over one run.

    A bad action, state or reward raises a `ValueError`. Under `jit` or `vmap` it gives NaN instead.

    Args:
        policy: what `policy(state)` returns, or any function that JAX can trace, from a state `[d]`
            to an action's index. With a box of actions it returns a vector `[k]`, or a number if
            k = 1. With a horizon, a second parameter gets the stage; if that has a default, it must
            be named `stage`. A parameter named `key`, with no default but None, gets a new random
            key at each step.
        env: the environment.
        key: one random key. The run meets the same noise as `run` does with this key.
        steps: how many steps to take. With a horizon, a multiple of it.

    Returns:
        One number, in the environment's units. It includes any `terminal_reward`.
    """
    result = run(as_agent(policy, env), env, key, steps, record=1)
    check_played(result.status, result.failed_at)
    with modes.without_debugging():
        return result.reward[-1] / steps


def as_agent(policy: Callable[..., ArrayLike], env: Env) -> FixedPolicy:
    """The agent that plays a policy, unless that was made for another kind of problem."""
    checks.instance("env", env, Env, "envs.CosineTilt() or make_env(...)")
    spec = spec_outline(env)
    if not isinstance(policy, Policy):
        policy = _Frozen.of(policy, spec)
    elif policy.spec.horizon != spec.horizon:
        raise ValueError(f"policy is for horizon={policy.spec.horizon}, but env has {spec.horizon}")
    elif (ours := _listed(policy.spec)) and (theirs := _listed(spec)) and ours != theirs:
        raise ValueError(f"policy chooses among actions={list(ours)}, but env has {list(theirs)}")
    elif _kind(policy.spec) != _kind(spec):
        raise ValueError(f"policy has {_kind(policy.spec)}, but env has {_kind(spec)}")
    return FixedPolicy(policy)


def check_played(status: jax.Array, failed_at: jax.Array) -> None:
    if not checks.is_traced(status) and (cause := Status(int(status) & FATAL)):
        raise ValueError(f"at step {int(failed_at)}, {cause.describe(', or ')}")


def _kind(spec: Spec) -> str:
    """The kind of actions, in words. An index must not be taken for a force, or the reverse."""
    if isinstance(spec.actions, FiniteActions):
        return "numbered actions"
    return f"a box of actions of shape [{len(spec.actions.box.low)}]"


def _listed(spec: Spec) -> tuple[object, ...] | None:
    return spec.actions.values if isinstance(spec.actions, FiniteActions) else None


class _Frozen(Pytree):
    """A user's policy, traced once, so that equal ones share their compiled code."""

    traced: Traced

    @classmethod
    def of(cls, policy: Callable[..., ArrayLike], spec: Spec) -> "_Frozen":
        check_callable("policy", policy)
        shapes = jax.eval_shape(
            lambda: (jnp.zeros(spec.dim, jnp.float32), jnp.int32(0), fixed_key())
        )
        return cls(trace("policy", functools.partial(follow, policy, spec), *shapes))

    def __call__(self, obs: jax.Array, stage: Scalar = 0, *, key: chex.PRNGKey) -> jax.Array:
        return self.traced(obs, stage, key)
