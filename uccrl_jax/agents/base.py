"""The protocol of a learner. A learner brings no loop of its own: the engine calls its methods."""

from typing import ClassVar, Generic, NamedTuple, Self, TypeAlias, TypeVar, cast

import chex
import jax
import jax.numpy as jnp

from uccrl_jax.agents.learned import Learned
from uccrl_jax.core import reprs
from uccrl_jax.core.extensible import Extensible
from uccrl_jax.core.pytree import Scalar
from uccrl_jax.envs.spec import Spec

Memory = TypeVar("Memory")

Seen: TypeAlias = jax.Array
"""The result of `Agent.perceive`. A learner of your own may return a tree of arrays."""


class Transition(NamedTuple):
    """One step. A learner gets it with the states and the reward scaled to [0, 1].

    Attributes:
        obs: [d] float32, the state in which the action was taken.
        action: [] int32, its index. With a box of actions, the float32 vector itself, except
            for a `GridAgent`.
        reward: [] float32.
        next_obs: [d] float32, the state to which the step led.
        t: [] int32, the number of steps before this one.
        terminated: [] bool, whether the task ended. Every step after that is worth
            `spec.zero_reward`, and `next_obs` is a fresh start.
        truncated: [] bool, whether the horizon or a time limit ended the episode. `next_obs` is
            then where the step led, and not where the next episode starts.
        seen: what `Agent.perceive` made of `obs`, and `act` was given.
    """

    obs: jax.Array
    action: jax.Array
    reward: jax.Array
    next_obs: jax.Array
    t: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    seen: Seen


class Agent(Extensible, Generic[Memory]):
    """A learner: its settings as fields, and its algorithm as pure methods.

    A learner that updates at every step writes `init`, `act` and `update`, and the rest is
    optional. A field is a leaf, which can be vmapped, unless it is declared `static`.

    >>> class Bandit(Agent):
    ...     rate: float = 0.1
    ...
    ...     def init(self, spec, key):
    ...         return jnp.ones(spec.num_actions)
    ...
    ...     def act(self, spec, means, obs, t, key):
    ...         return means.argmax()
    ...
    ...     def update(self, spec, means, step):
    ...         return means.at[step.action].add(self.rate * (step.reward - means[step.action]))
    """

    is_episodic: ClassVar[bool | None] = None
    """True if it takes only problems with a horizon, and False if only those without."""

    understands_endings: ClassVar[bool] = False
    """Whether it can do without a `terminal_reward`, since it takes a termination as the end."""

    draws_only_for_ties: ClassVar[bool] = False
    """Whether its policy may do without a key, although its actions depend on one."""

    compiles_whole: ClassVar[bool] = False
    """Whether a CPU should compile its steps as one kernel, however large the tables they read."""

    revision: ClassVar[int] = 1
    """Raised whenever its numbers change, so that no folder mixes old results with new."""

    def init(self, spec: Spec, key: chex.PRNGKey) -> Memory:
        """Return the memory before any step: any pytree of arrays, whose shapes never change."""
        return cast(Memory, None)

    def act(
        self, spec: Spec, memory: Memory, obs: Seen, t: jax.Array, key: chex.PRNGKey
    ) -> jax.Array:
        """Return the action to take.

        Args:
            spec: what is known of the problem.
            memory: what `init` or the last `update` returned.
            obs: the state [d], scaled to [0, 1], or whatever `perceive` makes of it.
            t: the number of steps so far, with any logged ones: an int32.
            key: a key for this step alone.
        """
        raise self._missing("act(spec, memory, obs, t, key)", "a run")

    def update(self, spec: Spec, memory: Memory, transition: Transition) -> Memory:
        """Return the memory after one more step. A learner with no memory leaves this out."""
        if jax.tree.leaves(memory):
            raise self._missing("update(spec, memory, transition)", "a learner with a memory")
        return memory

    def greedy(
        self, spec: Spec, memory: Memory, obs: Seen, t: jax.Array, key: chex.PRNGKey
    ) -> jax.Array:
        """Return the action that looks best, for `policy`. The arguments are those of `act`."""
        raise self._missing("greedy(spec, memory, obs, t, key)", "`policy` without optimistic=True")

    def perceive(self, spec: Spec, memory: Memory, obs: jax.Array) -> Seen:
        """Return what `act` gets for a state [d], which is given in the environment's units.

        It is worked out once a step, and `update` finds it in `transition.seen`.
        """
        return spec.states.to_unit(obs)

    def resolve(self, spec: Spec, total_steps: int) -> Self:
        """Return the learner with its unset settings chosen for a problem, or refuse it."""
        return self

    @property
    def needs_total_steps(self) -> bool:
        """Whether `resolve` must be told the length of the run."""
        return self._overrides(Agent, "resolve")

    def prepare(self, spec: Spec) -> "Agent":
        """Return the resolved learner with any tables that all steps and seeds share.

        The engine calls it outside its loops, and the other methods on what it returns.
        """
        return self

    def out_of_room(self, spec: Spec, memory: Memory) -> jax.Array:
        """Return whether something was left out of a table of fixed size."""
        return jnp.array(False)

    def notes(self) -> list[str]:
        """Return what a reader must know of the resolved settings. Legends show it."""
        return []

    def panels(self, spec: Spec, memory: Memory) -> dict[str, jax.Array]:
        """Return more panels for `plot_policy`: by title, values on equal cells of the states."""
        return {}

    def _resolved(self, spec: Spec, total_steps: int) -> Self:
        """Return what `resolve` does, for the problem's own spec."""
        return self.resolve(spec, total_steps)

    def _view(self, spec: Spec) -> Spec:
        """Return the spec that the resolved learner's methods get, for the problem's own."""
        return spec

    def _needs_total_steps_on(self, spec: Spec) -> str | None:
        """Return the settings that this problem's actions make depend on the run's length."""
        return None

    def _learned(self, spec: Spec, memory: Memory, stats: object, t: jax.Array) -> Learned:
        """Return the tables for `learned`."""
        raise ValueError(
            f"{type(self).__name__} has no model or values that `learned` knows how to read: all "
            "that it keeps is in state.memory"
        )

    def _summary(self) -> str:
        return reprs.call(type(self).__name__, **reprs.changed_settings(self))

    def _missing(self, method: str, user: str) -> Exception:
        return ValueError(f"{type(self).__name__} has no method {method}, which {user} needs")

    def _overrides(self, base: type, *names: str) -> bool:
        return any(getattr(type(self), name) is not getattr(base, name) for name in names)


def scale_note(what: str, scale: Scalar) -> list[str]:
    """A note of a scale that is not the default, for `Agent.notes`."""
    return [] if scale == 1 else [f"{what} × {scale:g}"]
