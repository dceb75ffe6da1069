"""What the engine asks of an environment."""

import math
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp

from uccrl_jax.core.compiler import modes
from uccrl_jax.core.compiler.functions import has_live_code
from uccrl_jax.core.pytree import Pytree, Scalar
from uccrl_jax.envs.gain import Gain
from uccrl_jax.envs.spec import Spec


class Env(Pytree):
    """An environment: pure functions, with parameters as leaves.

    Its state may be any pytree. Randomness is drawn by `noise` apart from `step`, so that the
    engine can draw many steps of it at once. `t` counts the steps already taken.
    """

    has_settings: ClassVar[bool] = True  # whether a sweep's grid may vary its fields
    revision: ClassVar[int] = 1  # raised whenever its numbers change: see docs/code.md

    @property
    def spec(self) -> Spec:
        raise NotImplementedError

    @property
    def optimal_gain(self) -> Scalar:
        """ρ*, the best reward per step, or NaN if it is unknown."""
        return math.nan

    @property
    def gain_error(self) -> Scalar:
        """A bound on the error of `optimal_gain`."""
        return 0.0

    @property
    def is_error_estimated(self) -> bool:
        """Whether `gain_error` is only an estimate, and not a proved bound."""
        return False

    @property
    def precise_gain(self) -> Gain:
        """`optimal_gain` in the form that the engine computes with."""
        return Gain.of(self.optimal_gain, spec_outline(self).rewards)

    def solved(self) -> Self:
        """The same environment, holding whatever is slow to work out, for many uses."""
        return self

    def without_masses(self) -> Self:
        """The same environment, for a run that has no use for `masses`."""
        return self

    def gain_at(self, t: Scalar) -> jax.Array | None:
        """In an episodic problem that changes, ρ* for the episode of step t. Otherwise None."""
        return None

    def describe(self) -> str:
        """A line for titles and stored results."""
        return type(self).__name__

    def reset(self, key: jax.Array) -> Any:
        raise NotImplementedError

    def observe(self, state: Any) -> jax.Array:
        """[d] float32: the point of the box that the learner sees."""
        return state

    def arrival(self, state: Any) -> jax.Array:
        """Where the last step led: not `observe`, if a time limit has since reset the state."""
        return self.observe(state)

    def ended(self, state: Any) -> tuple[jax.Array, jax.Array]:
        """Whether the step that led to `state` terminated an episode, and whether it truncated one.

        The environment must have restarted by itself. The engine adds the ends of `spec.horizon`.
        """
        return jnp.array(False), jnp.array(False)

    def noise(self, key: jax.Array) -> Any:
        return key

    def step(
        self, noise: Any, state: Any, action: jax.Array, t: Scalar = 0
    ) -> tuple[Any, jax.Array]:
        """The next state and the reward."""
        raise NotImplementedError

    def mean_reward(self, state: Any, action: jax.Array, t: Scalar = 0) -> jax.Array | None:
        """r(s, a), or None if it is unknown."""
        return None

    def masses(self, obs: jax.Array, action: jax.Array, *edges: jax.Array) -> jax.Array | None:
        """The next state's probability of each cell, given the cells' edges along each axis.

        None if it is unknown. An environment that knows it has states that are points of the box.
        """
        return None


def spec_outline(env: Env) -> Spec:
    """The environment's spec, with only its static fields filled in. Nothing is computed."""
    with modes.without_debugging():
        if has_live_code(jax.tree.structure(env)):  # it may have changed since `jit` saw it
            return jax.eval_shape(lambda env: env.spec, env)
        return jax.eval_shape(_spec, env)


@jax.jit
def _spec(env: Env) -> Spec:
    return env.spec
