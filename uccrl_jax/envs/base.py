"""The interface of an environment."""

import math
from typing import ClassVar, Generic, Self, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax.core import reprs
from uccrl_jax.core.compiler import modes
from uccrl_jax.core.compiler.functions import has_live_code
from uccrl_jax.core.extensible import Extensible
from uccrl_jax.core.pytree import Scalar
from uccrl_jax.envs.gain import Gain
from uccrl_jax.envs.gaps import Gaps
from uccrl_jax.envs.spec import Spec

State = TypeVar("State")
Noise = TypeVar("Noise")


class Env(Extensible, Generic[State, Noise]):
    """The base class of environments, whose methods are pure functions that JAX can trace.

    Subclass it for a problem that changes with time, or whose state holds more than the learner
    sees. For any other, `make_env` is shorter. A subclass needs `spec`, `reset` and `step`. It is a
    frozen dataclass, whose fields are its settings. A sweep's grid can vary them, and so can `vmap`
    unless they are declared with `static`.

    States and rewards are in the environment's own units. A finite action arrives as its int32
    index, even if the spec lists values: `spec.actions.value(action)` gives the value. An action in
    a box arrives as a float32 vector.

    A subclass of a benchmark or of `Tabular` that has its own `noise`, `step`, `mean_reward` or
    horizon does not inherit the optimal gain: its regret is NaN, with a warning. The same goes for
    its own `reset`, in a finite problem or with a horizon. Give such a class an `optimal_gain`,
    which may be the old one, as in `optimal_gain = CosineTilt.optimal_gain`. The declared span and
    smoothness are always inherited.

    Attributes:
        revision: a class attribute, 1 by default. Raise it whenever you change the environment's
            numbers, so that sweeps and saved states do not mix the two versions.

    Examples:
        >>> import uccrl_jax as uj
        >>> class Tide(Env):
        ...     period: float = 1000.0
        ...
        ...     @property
        ...     def spec(self):
        ...         return uj.make_spec(low=0, high=1, actions=[-0.25, 0.25])
        ...
        ...     def reset(self, key):
        ...         return jnp.array([0.5])
        ...
        ...     def step(self, noise, state, action, t):
        ...         goal = (1 + jnp.cos(2 * jnp.pi * jnp.float32(t) / self.period)) / 2
        ...         moved = jnp.clip(state + self.spec.actions.value(action), 0, 1)
        ...         return moved, 1 - jnp.abs(moved[0] - goal)
        >>> state, reward = Tide().step(None, jnp.array([0.5]), jnp.int32(1), t=500)
        >>> print(state, reward)
        [0.75] 0.25
    """

    _open_properties = "optimal_gain", "gain_error"

    has_settings: ClassVar[bool] = True  # whether a sweep's grid may vary its fields
    revision: ClassVar[int] = 1  # raised whenever its numbers change: see docs/explanation/code.md

    @property
    def spec(self) -> Spec:
        """All that a learner may know of the problem. Build it with `make_spec`."""
        raise self._missing("a property spec, which returns make_spec(...)")

    def reset(self, key: jax.Array) -> State:
        """Return the first state, which may be any pytree of arrays."""
        raise self._missing("reset(self, key), which returns the first state")

    def step(
        self, noise: Noise, state: State, action: jax.Array, t: Scalar = 0
    ) -> tuple[State, jax.Array]:
        """Take one step.

        Args:
            noise: what the method `noise` drew for this step, which by default is a random key.
            state: the present state.
            action: an int32 index, or a float32 vector if the actions are a box.
            t: the number of steps already taken in the run, as an int32.

        Returns:
            The next state, with the shapes and types of the first, and the reward as one float32.
        """
        raise self._missing("step(self, noise, state, action, t), which returns (state, reward)")

    def noise(self, key: jax.Array) -> Noise:
        """Draw one step's randomness. By default this returns the key itself.

        It is separate from `step` so that the engine can draw for many steps at once.
        """
        return cast(Noise, key)

    def observe(self, state: State) -> jax.Array:
        """Return the point of the box that the learner sees, as a float32 vector `[d]`.

        By default that is the state itself. A state that is not one array needs this method.
        """
        if not isinstance(state, jax.Array | np.ndarray):
            raise self._missing("observe(self, state), since its state is not one array")
        return jnp.asarray(state) if state.dtype == jnp.float32 else jnp.float32(state)

    def arrival(self, state: State) -> jax.Array:
        """Return the point of the box to which the last step led. By default that is `observe`.

        Override it if a time limit restarts the episode, to give the point before the restart.
        """
        return self.observe(state)

    def ended(self, state: State) -> tuple[jax.Array, jax.Array]:
        """Return whether the step to `state` terminated an episode, and whether it truncated one.

        `step` must itself have restarted the episode. The engine marks the ends of a horizon.
        """
        return jnp.array(False), jnp.array(False)

    @property
    def has_endings(self) -> bool:
        """Whether episodes end, so that runs record returns. It is True if `ended` is overridden.

        It must be a Python bool. A problem with a horizon has returns even if this is False.
        """
        return type(self).ended is not Env.ended

    def termination_bonus(self) -> Scalar | None:
        """Return any amount that `step` adds to the task's own reward on termination, or None.

        The returns of episodes leave it out. In the adapters it is `terminal_reward`.
        """
        return None

    def mean_reward(self, state: State, action: jax.Array, t: Scalar = 0) -> jax.Array | None:
        """Return the mean of `step`'s reward, for pseudo-regret, or None if it is unknown."""
        return None

    def masses(self, obs: jax.Array, action: jax.Array, *edges: jax.Array) -> jax.Array | None:
        """Return the next state's probability of each cell, or None if that is unknown.

        `obs` is a float32 vector `[d]`, and `edges` has the cells' edges along each axis. Only an
        environment that does not change with time, and whose states are points of the box, can
        give this.
        """
        return None

    def action_gap(self, obs: jax.Array, action: jax.Array, t: Scalar = 0) -> jax.Array | None:
        """Return max Q*(s, ·) − Q*(s, a) at the point `obs`, for gap regret.

        With a horizon H, Q* is that of the stage `t % H`. If this returns None, the gaps are worked
        out from `masses`. Whatever depends on none of the arguments is computed only once.
        """
        return None

    @property
    def optimal_gain(self) -> Scalar:
        """The optimal reward per step, ρ*, against which regret is measured. By default it is NaN.

        With a horizon H it is V*/H: the optimal expected return of an episode, divided by H.
        """
        return math.nan

    @property
    def gain_error(self) -> Scalar:
        """A bound on the distance from `optimal_gain` to the true ρ*. By default it is 0."""
        return 0.0

    @property
    def is_error_estimated(self) -> bool:
        """Whether `gain_error` is only an estimate, and not a proved bound."""
        return False

    def gain_at(self, t: Scalar) -> jax.Array | None:
        """Return the reward that step t is measured against, or None to use `optimal_gain`.

        Define it if the best reward changes with time. It may be the ρ* of the problem as it is at
        step t, or with a horizon the V*/H of that episode. It must lie within `reward_range`.
        """
        return None

    @property
    def precise_gain(self) -> Gain:
        """The engine computes with this form of `optimal_gain`. Subclasses need not change it."""
        return Gain.of(self.optimal_gain, spec_outline(self).rewards)

    def describe(self) -> str:
        """Return a line that names the environment in titles and stored results."""
        return type(self).__name__

    def solved(self) -> Self:
        """Return the same environment with its slow results stored, for many runs to share."""
        return self

    def solve_gaps(self) -> Gaps | None:
        """Return tables of the gaps, as some benchmarks do. Subclasses need not change it."""
        return None

    def without_masses(self) -> Self:
        """Return the same environment, for a run that has no use for `masses`."""
        return self

    def _summary(self) -> str:
        return reprs.call(type(self).__name__, **reprs.changed_settings(self))

    def _missing(self, what: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} must define {what}")


def spec_outline(env: Env) -> Spec:
    """The environment's spec, with only its static fields filled in. Nothing is computed."""
    with modes.without_debugging():
        if has_live_code(jax.tree.structure(env)):  # it may have changed since `jit` saw it
            return jax.eval_shape(lambda env: env.spec, env)
        return jax.eval_shape(_spec, env)


@jax.jit
def _spec(env: Env) -> Spec:
    return env.spec
