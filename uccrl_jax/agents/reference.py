"""Policies that learn nothing, as lines to compare learners with."""

import dataclasses
import inspect
from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from uccrl_jax.agents.base import Agent
from uccrl_jax.core import checks, fields
from uccrl_jax.envs.actions import FiniteActions
from uccrl_jax.envs.spec import Spec


class Uniform(Agent[None]):
    """Plays uniformly at random."""

    def act(
        self, spec: Spec, memory: None, obs: jax.Array, t: jax.Array, key: chex.PRNGKey
    ) -> jax.Array:
        return spec.actions.sample(key)

    greedy = act


class FixedPolicy(Agent[None]):
    """Plays a given policy.

    Attributes:
        policy: a function from a state [d], in the environment's units, to an action's index, or
            to a vector in a box of actions. With a horizon, a second parameter gets the stage.
            A parameter named `key` gets a key, for a policy that draws its action.
    """

    policy: Callable[..., ArrayLike] = fields.function(default=dataclasses.MISSING)

    def perceive(self, spec: Spec, memory: None, obs: jax.Array) -> jax.Array:
        return obs

    def act(
        self, spec: Spec, memory: None, obs: jax.Array, t: jax.Array, key: chex.PRNGKey
    ) -> jax.Array:
        return follow(self.policy, spec, obs, t % (spec.horizon or 1), key)

    greedy = act


def follow(
    policy: Callable[..., ArrayLike],
    spec: Spec,
    obs: jax.Array,
    stage: jax.Array,
    key: chex.PRNGKey,
) -> jax.Array:
    """The action of a user's function, which is given the stage and the key if it takes them."""
    parameters = inspect.signature(policy).parameters
    positions = [p for p in parameters.values() if p.kind < p.KEYWORD_ONLY and p.name != "key"]
    takes_stage = len(positions) > 1 or any(p.kind == p.VAR_POSITIONAL for p in positions)
    arguments = [obs, stage] if spec.horizon and takes_stage else [obs]
    if "key" in parameters and list(parameters).index("key") < len(arguments):
        raise TypeError("policy must take its key after the state and the stage")
    wanted = jnp.asarray(policy(*arguments, **{"key": key} if "key" in parameters else {}))
    if not isinstance(spec.actions, FiniteActions):
        return spec.actions.checked("policy", jnp.atleast_1d(wanted))
    with checks.returned("policy must return one action", wanted):
        chex.assert_size(wanted, 1)
    action, is_action = checks.index("action", wanted.reshape(()), spec.actions.count)
    return jnp.where(is_action, action, spec.actions.invalid())
