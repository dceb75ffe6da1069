"""Policies that learn nothing, as lines to compare learners with."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from inspect import Parameter

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from uccrl_jax.agents.base import Agent
from uccrl_jax.core import checks, fields
from uccrl_jax.envs.actions import FiniteActions
from uccrl_jax.envs.spec import Spec


class Uniform(Agent[None]):
    """Plays uniformly at random, as a baseline.

    It has no settings, and takes a list or a box of actions, with or without a horizon.
    """

    understands_endings = True

    def act(
        self, spec: Spec, memory: None, obs: jax.Array, t: jax.Array, key: chex.PRNGKey
    ) -> jax.Array:
        return spec.actions.sample(key)

    greedy = act


class FixedPolicy(Agent[None]):
    """Plays a given policy, as a baseline. It takes any policy that `evaluate` does.

    Attributes:
        policy: the one required setting, a function from a state to an action's index, or to a
            vector in a box of actions. The state is `[d]` float32, in the environment's units. With
            a horizon, a second parameter gets the stage, from 0. A parameter named `key`, with no
            default or the default None, gets a new key at each step. The arguments of a
            `jax.tree_util.Partial` are traced.
    """

    understands_endings = True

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
    arguments = [obs, stage] if spec.horizon and _takes_stage(parameters) else [obs]
    takes_key = "key" in parameters and not _has_default(parameters["key"])
    if takes_key and list(parameters).index("key") < len(arguments):
        raise TypeError("policy must take its key after the state and the stage")
    wanted = jnp.asarray(policy(*arguments, **{"key": key} if takes_key else {}))
    if not isinstance(spec.actions, FiniteActions):
        return spec.actions.checked("policy", jnp.atleast_1d(wanted))
    with checks.returned("policy must return one action", wanted):
        chex.assert_size(wanted, 1)
    action, is_action = checks.index("action", wanted.reshape(()), spec.actions.count)
    return jnp.where(is_action, action, spec.actions.invalid())


def _takes_stage(parameters: Mapping[str, Parameter]) -> bool:
    positions = [p for p in parameters.values() if p.kind < p.KEYWORD_ONLY and p.name != "key"]
    if len(positions) > 1 and _has_default(positions[1]) and positions[1].name != "stage":
        raise TypeError(
            f"policy's second parameter, {positions[1].name}, has a default, which the stage would "
            "replace: name it stage if that is meant, or else put a * before it"
        )
    return len(positions) > 1 or any(p.kind == p.VAR_POSITIONAL for p in positions)


def _has_default(parameter: Parameter) -> bool:
    return parameter.default is not None and parameter.default is not Parameter.empty
