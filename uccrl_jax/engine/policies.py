"""Using what was learned."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from uccrl_jax.agents.base import Agent, Learner, PlanSummary
from uccrl_jax.core import checks
from uccrl_jax.core.compiler import modes
from uccrl_jax.core.compiler.programs import compiled, reread_user_code
from uccrl_jax.core.compiler.traced import trace
from uccrl_jax.core.pytree import Pytree, Scalar
from uccrl_jax.core.random import fixed_key
from uccrl_jax.core.status import FATAL, Status
from uccrl_jax.engine import learning
from uccrl_jax.engine.run import run
from uccrl_jax.engine.state import LearnerState
from uccrl_jax.envs.actions import FiniteActions
from uccrl_jax.envs.base import Env, spec_outline
from uccrl_jax.envs.spec import Spec


class Policy(Pytree):
    """A function from states [..., d] to actions [...]. Outside the box the nearest cell acts.

    With a horizon it also takes the stage, which is the number of steps taken in the episode.
    A state of NaN or a bad stage is an error, or under `jit` gives the action -1.
    """

    agent: Agent
    spec: Spec
    live: Any

    def __call__(self, obs: ArrayLike, stage: Scalar = None) -> jax.Array:
        x, horizon = checks.array("obs", obs), self.spec.horizon
        if x.shape[-1:] != (self.spec.dim,):
            raise ValueError(f"obs must have shape [..., {self.spec.dim}], got {x.shape}")
        if np.shape(stage):
            raise ValueError("stage must be one number: use jax.vmap for several")
        if not checks.is_traced(x) and np.isnan(x).any():
            raise ValueError("obs is NaN")
        return _act(self, x, *checks.index("stage", stage if horizon else 0, horizon or 1))


@compiled()
def _act(policy: Policy, obs: jax.Array, stage: jax.Array, is_stage: jax.Array) -> jax.Array:
    learner, key = policy.agent.learner(policy.spec), fixed_key()

    def one(x: jax.Array) -> jax.Array:
        seen = learning.perceive(learner, policy.spec, x)
        action = learning.choose(learner, policy.live, seen, stage, key)
        return jnp.where(is_stage & ~jnp.isnan(x).any(), action, -1)

    return jnp.vectorize(one, signature="(d)->()")(obs)


def policy(state: LearnerState, optimistic: bool = False) -> Policy:
    """The best policy for what has been seen, or if `optimistic` the one now being played."""
    learning.check_state(state)
    reread_user_code()
    live = state.live if checks.flag("optimistic", optimistic) else _exploit(state)
    # The span only guides planning, and NaN, for unknown, would pass for a bad setting.
    return Policy(state.agent, state.spec._replace(span=None), live)


@compiled()
def _exploit(state: LearnerState) -> Any:
    return state.agent.learner(state.spec).exploit(state.live, state.stats, state.t)


def evaluate(policy: Callable[..., ArrayLike], env: Env, key: jax.Array, steps: int) -> jax.Array:
    """The average reward of any function from a state [d] to an action, over one run.

    With a horizon, the function takes the stage too.
    The run meets the noise that `run` does with the same key. A bad action, state or reward is
    an error, or under `jit` gives NaN.
    """
    checks.instance("env", env, Env, "envs.CosineTilt() or make_env(...)")
    spec = spec_outline(env)
    if not isinstance(policy, Policy):
        obs, stage = (
            jax.ShapeDtypeStruct((spec.dim,), jnp.float32),
            jax.ShapeDtypeStruct((), jnp.int32),
        )
        policy = trace(
            "policy", policy, *([obs, stage] if spec.horizon else [obs]), then=jnp.asarray
        )
    elif policy.spec.horizon != spec.horizon:
        raise ValueError(f"policy is for horizon={policy.spec.horizon}, but env has {spec.horizon}")
    bystander = _EpisodicBystander() if spec.horizon else _Bystander()
    result = run(bystander, _Driven(env.without_masses(), policy), key, steps, record=1)
    if not checks.is_traced(result.status) and not result.ok:
        cause = Status(int(result.status) & FATAL)
        if Status.BAD_REWARD in cause:
            cause |= Status.BAD_ACTION
        raise ValueError(f"at step {int(result.failed_at)}, {cause.describe(', or ')}")
    with modes.without_debugging():
        return result.reward[-1] / steps


class _Bystander(Agent, Learner):
    """Always plays action 0, and remembers nothing."""

    def resolve(self, spec: Spec, total_steps: int) -> Self:
        return self

    def learner(self, spec: Spec) -> Learner:
        return self

    def init(self, key: jax.Array) -> tuple[None, None]:
        return None, None

    def due(self, live: None, seen: jax.Array, t: jax.Array) -> jax.Array:
        return jnp.array(False)

    def plan(
        self, live: None, stats: None, t: jax.Array, key: jax.Array
    ) -> tuple[None, None, PlanSummary]:
        return None, None, PlanSummary.exact(jnp.float32(0))

    def act(self, live: None, seen: jax.Array, t: jax.Array, key: jax.Array) -> jax.Array:
        return jnp.int32(0)


class _EpisodicBystander(_Bystander):
    is_episodic = True


class _Driven(Env):
    """An environment with one action, which is to follow a policy."""

    env: Env
    policy: Callable[..., ArrayLike]

    @property
    def spec(self) -> Spec:
        return spec_outline(self.env)._replace(actions=FiniteActions(1), span=None, smoothness=None)

    def reset(self, key: jax.Array) -> Any:
        return self.env.reset(key)

    def observe(self, state: Any) -> jax.Array:
        return self.env.observe(state)

    def noise(self, key: jax.Array) -> Any:
        return self.env.noise(key)

    def step(
        self, noise: Any, state: Any, action: jax.Array, t: Scalar = 0
    ) -> tuple[Any, jax.Array]:
        spec, obs = spec_outline(self.env), self.env.observe(state)
        wanted = jnp.asarray(
            self.policy(obs, t % spec.horizon) if spec.horizon else self.policy(obs)
        )
        if wanted.size != 1:
            raise ValueError(f"policy must return one action, got shape {wanted.shape}")
        action = wanted.reshape(()).astype(jnp.int32)
        state, reward = self.env.step(noise, state, action, t)
        is_action = (
            (action >= 0)
            & (action < spec.num_actions)
            & (action.astype(wanted.dtype) == wanted).all()
        )
        return state, jnp.where(is_action, reward, jnp.nan)
