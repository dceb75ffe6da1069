"""Using what was learned."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from uccrl_jax.agents.protocol import Agent
from uccrl_jax.agents.uccrl import UCCRL
from uccrl_jax.core import checks
from uccrl_jax.core.functions import trace
from uccrl_jax.core.pytree import Pytree, Scalar
from uccrl_jax.core.status import FATAL, Status
from uccrl_jax.engine import learning
from uccrl_jax.engine.run import run
from uccrl_jax.engine.state import LearnerState
from uccrl_jax.envs.protocol import Env
from uccrl_jax.envs.spec import Spec


class Policy(Pytree):
    """A function from states [..., d] to actions [...]. Outside the box the nearest cell acts."""

    agent: Agent
    spec: Spec
    live: Any

    def __call__(self, obs: ArrayLike) -> jax.Array:
        x = checks.array("obs", obs)
        if x.shape[-1:] != (self.spec.dim,):
            raise ValueError(f"obs must have shape [..., {self.spec.dim}], got {x.shape}")
        return self._act(x)

    @jax.jit
    def _act(self, obs: jax.Array) -> jax.Array:
        learner, key = self.agent.learner(self.spec), jax.random.key(0)

        def one(x: jax.Array) -> jax.Array:
            return learner.act(self.live, self.spec.states.rescale(x), jnp.int32(0), key)

        return jnp.vectorize(one, signature="(d)->()")(obs)


def policy(state: LearnerState, optimistic: bool = False) -> Policy:
    """The best policy for what has been seen, or if `optimistic` the one now being played."""
    learning.check_state(state)
    live = state.live if checks.flag("optimistic", optimistic) else _exploit(state)
    # The span only guides planning, and NaN, for unknown, would pass for a bad setting.
    return Policy(state.agent, state.spec._replace(span=None), live)


@jax.jit
def _exploit(state: LearnerState) -> Any:
    return state.agent.learner(state.spec).exploit(state.live, state.stats, state.t)


def evaluate(
    policy: Callable[[jax.Array], ArrayLike], env: Env, key: jax.Array, steps: int
) -> jax.Array:
    """The average reward of any function from a state [d] to an action, over one run.

    The run meets the noise that `run` does with the same key. A bad action, state or reward is
    an error, or under `jit` gives NaN.
    """
    checks.instance("env", env, Env, "envs.CosineTilt() or make_env(...)")
    if not isinstance(policy, Policy):
        obs = jax.ShapeDtypeStruct((jax.eval_shape(lambda env: env.spec, env).dim,), jnp.float32)
        policy = trace("policy", policy, obs, then=jnp.asarray)
    result = run(UCCRL(cells=1), _Driven(env, policy), key, steps, record=1)
    if not checks.is_traced(result.status) and not result.ok:
        cause = Status(int(result.status) & FATAL)
        if Status.BAD_REWARD in cause:
            cause |= Status.BAD_ACTION
        raise ValueError(f"at step {int(result.failed_at)}, {cause.describe(', or ')}")
    return result.reward[-1] / steps


class _Driven(Env):
    """An environment with one action, which is to follow a policy."""

    env: Env
    policy: Callable[[jax.Array], ArrayLike]

    @property
    def spec(self) -> Spec:
        return self.env.spec._replace(num_actions=1, num_states=None)

    def reset(self, key: jax.Array) -> Any:
        return self.env.reset(key)

    def observe(self, state: Any) -> jax.Array:
        return self.env.observe(state)

    def noise(self, key: jax.Array) -> Any:
        return self.env.noise(key)

    def step(
        self, noise: Any, state: Any, action: jax.Array, t: Scalar = 0
    ) -> tuple[Any, jax.Array]:
        wanted = jnp.asarray(self.policy(self.env.observe(state)))
        if wanted.size != 1:
            raise ValueError(f"policy must return one action, got shape {wanted.shape}")
        action = wanted.reshape(()).astype(jnp.int32)
        state, reward = self.env.step(noise, state, action, t)
        count = jax.eval_shape(lambda env: env.spec, self.env).num_actions
        is_action = (action >= 0) & (action < count) & (action.astype(wanted.dtype) == wanted).all()
        return state, jnp.where(is_action, reward, jnp.nan)
